package store

import (
	"context"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/trestle-ml/trestle/pkg/wire"
)

// View answers questions about the catalogue from memory, so that a warm call need not ask the store.
//
// The server announces each change before it acknowledges it, and keeps the order of what it sends to one
// connection. So a call made after a load, an unload or a claim arrives after the announcement, and the view
// is up to date for that call unless an announcement is still waiting to be handled.
type View struct {
	store         *Store
	announcements *nats.Subscription

	mu      sync.Mutex
	models  map[string]*wire.Model
	changes uint64
}

// View starts following the catalogue. It calls changed with the name of each model
// whose record changes, and with "" when any may have.
func (s *Store) View(changed func(name string)) (v *View, err error) {
	v = &View{store: s, models: map[string]*wire.Model{}}
	s.conn.OnReconnect(func() {
		v.mu.Lock()
		v.changes++
		clear(v.models)
		v.mu.Unlock()
		changed("")
	})
	v.announcements, err = s.conn.NATS.Subscribe(wire.ChangePrefix+"*", func(message *nats.Msg) {
		name := wire.Unescape(strings.TrimPrefix(message.Subject, wire.ChangePrefix))
		v.apply(name, message.Data)
		changed(name)
	})
	return v, err
}

func (v *View) apply(name string, record []byte) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.changes++
	if v.models[name] == nil {
		return
	}
	delete(v.models, name)
	if model, err := decodeModel(record); err == nil { // a removal has no record
		v.models[name] = model
	}
}

// Model returns the record of a name, or nil if it has none. Callers share the record and must not change it.
func (v *View) Model(ctx context.Context, name string) (*wire.Model, error) {
	waiting, _, _ := v.announcements.Pending()
	v.mu.Lock()
	model, changes := v.models[name], v.changes
	v.mu.Unlock()
	if model != nil && waiting == 0 {
		return model, nil
	}
	model, err := v.store.Model(ctx, name)
	v.mu.Lock()
	defer v.mu.Unlock()
	if model != nil && changes == v.changes {
		v.models[name] = model
	}
	return model, err
}
