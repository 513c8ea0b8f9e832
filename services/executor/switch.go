package executor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/trestle-ml/trestle/internal/transport/bus"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/status"
)

// switchLimit is how many switches may be in hand.
const switchLimit = 64

// serveSwitches makes the executor take rollbacks and adoptions, and a part in every switch between versions.
func (e *Executor) serveSwitches() (err error) {
	serve := func(name, prefix string, choose chooser) error {
		return e.conn.Serve(bus.Endpoint{Name: name, Subject: prefix + ">", Limit: switchLimit, Handle: func(ctx context.Context, message *bus.Message) (wire.Answer, error) {
			return e.answerSwitch(ctx, wire.Unescape(strings.TrimPrefix(message.Subject, prefix)), message, choose)
		}})
	}
	if err := e.conn.Serve(bus.Endpoint{Name: "warm", Subject: wire.Warm + "." + e.ID, Limit: switchLimit, Handle: e.answerWarm}); err != nil {
		return err
	}
	if e.roster, err = e.conn.Enrol(wire.Warm, e.ID); err != nil {
		return err
	}
	return errors.Join(
		serve("rollback", wire.RollbackPrefix, (*wire.Model).RollbackTo),
		serve("adopt", wire.AdoptPrefix, (*wire.Model).Adopt))
}

// chooser returns the version that is to serve, given the number in a request. It may change the record.
type chooser func(model *wire.Model, number int) (*wire.Version, error)

// answerSwitch makes the chosen version the one that serves, once it is warm.
func (e *Executor) answerSwitch(ctx context.Context, name string, message *bus.Message, choose chooser) (wire.Answer, error) {
	var request wire.Rollback
	if err := wire.Decode(message.Body, &request); err != nil {
		return nil, err
	}
	model, err := e.store.Catalogue.Model(ctx, name)
	if err != nil {
		return nil, err
	}
	if model == nil {
		return nil, wire.NoModel(name)
	}
	version, err := choose(model, request.Version)
	if err != nil {
		return nil, err
	}
	gone := slices.DeleteFunc(slices.Clone(version.Holders), func(holder string) bool { return !e.conn.IsGone(ctx, holder) })
	// A version that no longer loads must not take over.
	in, err := e.acquire(ctx, model, version)
	if err != nil {
		return nil, err
	}
	defer in.release()
	if justLoaded := version.Standby && time.Since(version.Changed) < warmTime; !justLoaded { // which warmed it
		if err := e.warmAll(ctx, in, false); err != nil {
			return nil, err
		}
	}
	if model.Serving > 0 {
		end, err := e.store.Catalogue.BeginChange(ctx, name)
		if err != nil {
			return nil, err
		}
		defer end()
	}
	var refusal error
	number := cmp.Or(request.Version, version.Number) // a second try must not go back further
	_, err = e.store.Catalogue.Update(ctx, name, func(model *wire.Model) bool {
		if len(model.Versions) == 0 {
			refusal = status.Errorf(status.NotFound, "model %q was unloaded during the switch", name)
		} else if version, refusal = choose(model, number); refusal == nil {
			model.Serving, version.Standby = version.Number, false
			version.Holders = slices.DeleteFunc(version.Holders, func(holder string) bool { return slices.Contains(gone, holder) })
		}
		return refusal == nil
	})
	if err = errors.Join(err, refusal); err != nil {
		return nil, err
	}
	return &wire.Receipt{Model: name, Version: version.Number}, nil
}
