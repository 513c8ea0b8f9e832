package catalogue

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/trestle-ml/trestle/internal/transport/bus"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/status"
)

// View answers questions about the catalogue from memory, so that a warm call need not ask the store.
//
// The server announces each change before it acknowledges it, and keeps the order of what it sends to one
// connection. So a call made after a load, an unload or a claim arrives after the announcement, and the view
// is up to date for that call unless an announcement is still waiting to be handled. A cluster keeps
// that order only on each server, so there a view answers from memory only while it has a subscription that BeginChange can end.
type View struct {
	catalogue     *Catalogue
	announcements *nats.Subscription
	recheckTime   time.Duration

	mu      sync.Mutex
	models  map[string]seen
	changes uint64
	// trusted holds those subscriptions, by the model's name.
	trusted map[string]*nats.Subscription
}

// seen is a record as it was last read or announced.
type seen struct {
	*wire.Model
	// stale is set once an announcement may have been missed.
	stale bool
}

const (
	// staleAfter bounds how long a change goes unnoticed if a cluster's leader died before it could announce it.
	staleAfter = 5 * time.Second
	// recheckTime is how long a call waits to have a stale record confirmed, before it goes by that record.
	recheckTime = 250 * time.Millisecond
	// changeTime is how long a change that has begun is waited for, since whoever began it may have died.
	changeTime = time.Minute
)

// View starts following the catalogue. It calls changed with the name of each model
// whose record changes, and with "" when any may have.
func (c *Catalogue) View(changed func(name string)) (v *View, err error) {
	v = &View{catalogue: c, recheckTime: recheckTime, models: map[string]seen{}, trusted: map[string]*nats.Subscription{}}
	c.conn.OnReconnect(func() {
		v.markStale()
		changed("")
	})
	if c.Stream.Replicated() {
		context.AfterFunc(c.conn.Context(), bus.Every(staleAfter, v.markStale))
	}
	v.announcements, err = c.conn.NATS.Subscribe(wire.ChangePrefix+"*", func(message *nats.Msg) {
		name := wire.Unescape(strings.TrimPrefix(message.Subject, wire.ChangePrefix))
		v.apply(name, message.Data)
		changed(name)
	})
	return v, err
}

// BeginChange returns once every view of a cluster asks the store for a name's record, as they then do until end is called.
// It does not wait long for a frozen one, which finds the announcement ahead of any later call.
func (c *Catalogue) BeginChange(ctx context.Context, name string) (end func(), err error) {
	if !c.Stream.Replicated() {
		return func() {}, nil
	}
	token := wire.NewToken()
	if _, err := c.Update(ctx, name, func(model *wire.Model) bool {
		changes := map[string]time.Time{token: time.Now()}
		maps.Copy(changes, model.Changes)
		model.Changes = changes
		return len(model.Versions) > 0
	}); err != nil {
		return nil, err
	}
	c.conn.Dismiss(ctx, wire.ViewPrefix+wire.Escape(name))
	return func() {
		_, _ = c.Update(ctx, name, func(model *wire.Model) bool { // if this fails, the change lapses
			maps.DeleteFunc(model.Changes, func(other string, began time.Time) bool { return other == token || time.Since(began) > changeTime })
			return len(model.Versions) > 0
		})
	}, nil
}

func isChanging(model *wire.Model) bool {
	for _, began := range model.Changes {
		if time.Since(began) < changeTime {
			return true
		}
	}
	return false
}

// trust subscribes for a record that is about to be read, unless that is known to be changing. The caller has the lock.
func (v *View) trust(name string) {
	known := v.models[name].Model
	if !v.catalogue.Stream.Replicated() || v.trusted[name] != nil || known == nil || isChanging(known) {
		return
	}
	v.changes++ // what was read without the subscription may be old
	v.models[name] = seen{known, true}
	v.trusted[name], _ = v.catalogue.conn.NATS.Subscribe(wire.ViewPrefix+wire.Escape(name), func(ask *nats.Msg) { // without one, calls ask the store
		v.mu.Lock()
		v.distrust(name)
		v.mu.Unlock()
		_ = ask.Respond(nil) // it only saves the asker a wait
	})
}

// distrust makes calls on a cluster ask the store for a record. The caller has the lock.
func (v *View) distrust(name string) {
	if subscription := v.trusted[name]; subscription != nil {
		_ = subscription.Unsubscribe() // it fails only once the connection is closed
	}
	delete(v.trusted, name)
}

func (v *View) markStale() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.changes++
	for name, record := range v.models {
		v.models[name] = seen{record.Model, true}
	}
}

func (v *View) apply(name string, record []byte) {
	v.mu.Lock()
	defer v.mu.Unlock()
	defer v.distrust(name) // an announcement from another server may be older than what has been read
	v.changes++
	if v.models[name].Model == nil {
		return
	}
	delete(v.models, name)
	if model, err := decodeModel(record); err == nil { // a removal has no record
		v.models[name] = seen{Model: model}
	}
}

// Model returns the record of a name, or nil if it has none. Callers share the record and must not change it.
func (v *View) Model(ctx context.Context, name string) (*wire.Model, error) {
	waiting, _, _ := v.announcements.Pending()
	v.mu.Lock()
	record := v.models[name]
	record.stale = record.stale || v.catalogue.Stream.Replicated() && v.trusted[name] == nil
	v.mu.Unlock()
	if record.Model == nil || waiting > 0 && !record.stale {
		return v.Fresh(ctx, name)
	}
	if !record.stale {
		return record.Model, nil
	}
	// Warm calls go on while the store is away, as it is during a cluster's election.
	brief, cancel := context.WithTimeout(ctx, v.recheckTime)
	defer cancel()
	if model, err := v.Fresh(brief, name); err == nil || brief.Err() == nil && !status.CodeOf(err).Retryable() {
		return model, err
	}
	return record.Model, nil
}

// Fresh is Model, but always asks the store.
func (v *View) Fresh(ctx context.Context, name string) (*wire.Model, error) {
	v.mu.Lock()
	v.trust(name)
	changes := v.changes
	v.mu.Unlock()
	model, err := v.catalogue.Model(ctx, name)
	v.mu.Lock()
	defer v.mu.Unlock()
	if err == nil && model == nil {
		delete(v.models, name)
	} else if err == nil && changes == v.changes {
		v.models[name] = seen{Model: model}
	}
	if err == nil && (model == nil || isChanging(model)) {
		v.distrust(name)
	}
	return model, err
}
