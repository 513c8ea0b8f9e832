package store

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/wire"
)

// pollInterval covers for announcements that are lost while a connection is down.
const pollInterval = time.Second

// Model returns the record of a name, or nil if it has none.
func (s *Store) Model(ctx context.Context, name string) (*wire.Model, error) {
	model, _, err := s.record(ctx, name)
	return model, err
}

func (s *Store) record(ctx context.Context, name string) (model *wire.Model, revision uint64, err error) {
	if err := wire.CheckName(name); err != nil {
		return nil, 0, err
	}
	var entry jetstream.KeyValueEntry
	err = bus.Do(ctx, func(ctx context.Context) error {
		if entry, err = s.catalogue.Get(ctx, wire.Escape(name)); errors.Is(err, jetstream.ErrKeyNotFound) {
			return nil
		}
		return err
	})
	if err != nil || entry == nil {
		return nil, 0, err
	}
	model, err = decodeModel(entry.Value())
	return model, entry.Revision(), err
}

func decodeModel(data []byte) (*wire.Model, error) {
	model := new(wire.Model)
	if err := wire.Decode(data, model); err != nil {
		return nil, err
	}
	if len(model.Versions) == 0 || slices.Contains(model.Versions, nil) {
		return nil, status.Errorf(status.DataLoss, "the catalogue's record of %q is damaged", model.Name).WithHint("unload the model")
	}
	return model, nil
}

// Models returns every record, sorted by name.
func (s *Store) Models(ctx context.Context) (models []*wire.Model, err error) {
	err = bus.Do(ctx, func(ctx context.Context) error {
		watcher, err := s.catalogue.WatchAll(ctx, jetstream.IgnoreDeletes())
		if err != nil {
			return err
		}
		defer func() { _ = watcher.Stop() }() // the server also drops an idle watcher by itself
		byName := map[string]*wire.Model{}
		for entry := range watcher.Updates() {
			if entry == nil {
				models = sortedByName(byName)
				return nil
			}
			if byName[entry.Key()], err = decodeModel(entry.Value()); err != nil {
				return err
			}
		}
		return nats.ErrTimeout
	})
	return models, err
}

func sortedByName(byKey map[string]*wire.Model) (models []*wire.Model) {
	for _, model := range byKey {
		models = append(models, model)
	}
	slices.SortFunc(models, func(a, b *wire.Model) int { return strings.Compare(a.Name, b.Name) })
	return models
}

// Update applies a change to a name's record, which is empty if it has none, and returns the result. The change
// reports whether there is anything to write. It is applied again if another writer came first, or a write went
// unanswered, so it must be idempotent.
func (s *Store) Update(ctx context.Context, name string, change func(*wire.Model) bool) (model *wire.Model, err error) {
	const patience = time.Minute // one of the writers wins each round
	err = bus.Retry(ctx, patience, func() error {
		var revision uint64
		if model, revision, err = s.record(ctx, name); err != nil {
			return err
		}
		if model == nil {
			model = &wire.Model{Name: name}
		}
		if !change(model) {
			return nil
		}
		return s.write(ctx, model, revision)
	})
	return model, err
}

func (s *Store) write(ctx context.Context, model *wire.Model, revision uint64) error {
	encoded, err := wire.Msgpack.Encode(model)
	if err != nil {
		return err
	}
	return bus.Try(ctx, func(ctx context.Context) (err error) {
		if revision == 0 {
			_, err = s.catalogue.Create(ctx, wire.Escape(model.Name), encoded)
		} else {
			_, err = s.catalogue.Update(ctx, wire.Escape(model.Name), encoded, revision)
		}
		if isConflict(err) {
			return status.Errorf(status.Busy, "others keep changing model %q", model.Name)
		}
		return err
	})
}

// Remove deletes a name with all its versions.
func (s *Store) Remove(ctx context.Context, name string) error {
	model, revision, err := s.record(ctx, name)
	if revision == 0 {
		if err == nil && model == nil {
			return wire.NoModel(name)
		}
		return err
	}
	return bus.Do(ctx, func(ctx context.Context) error { return s.catalogue.Purge(ctx, wire.Escape(name)) })
}

// Await calls done with a name's record, or nil, now and after each change, until it returns true or an error.
func (s *Store) Await(ctx context.Context, name string, done func(*wire.Model) (bool, error)) error {
	changed := make(chan struct{}, 1)
	subscription, err := s.conn.NATS.Subscribe(wire.ChangePrefix+wire.Escape(name), func(*nats.Msg) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return bus.Try(ctx, func(context.Context) error { return err })
	}
	defer func() { _ = subscription.Unsubscribe() }()
	for {
		var finished bool
		model, err := s.Model(ctx, name)
		if err == nil {
			finished, err = done(model)
		}
		// The load goes on while the bus is away, and so does the wait.
		if finished || err != nil && !status.CodeOf(err).Retryable() {
			return err
		}
		select {
		case <-changed:
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return bus.Ended(ctx, "model "+name+" to load")
		}
	}
}

// AwaitJob waits until a job's version is ready or has failed, and tells progress of it at each change.
// Until the version appears, progress gets nil.
func (s *Store) AwaitJob(ctx context.Context, name, job string, progress func(*wire.Version) error) (model *wire.Model, err error) {
	seen := false
	err = s.Await(ctx, name, func(latest *wire.Model) (bool, error) {
		version := latest.Job(job)
		if version == nil && seen {
			return true, status.Errorf(status.NotFound, "model %q was unloaded while it was loading", name)
		}
		model, seen = latest, version != nil
		return seen && version.State.Settled(), progress(version)
	})
	return model, err
}
