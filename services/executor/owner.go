package executor

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/wire"
)

func ownerPrefix(id string) string { return wire.OwnerPrefix + id + "." }

// claim makes this executor the owner of a version's state, unless another already is, and returns the owner.
func (e *Executor) claim(ctx context.Context, name, job string) (owner string, err error) {
	model, err := e.store.Update(ctx, name, func(model *wire.Model) bool {
		version := model.Job(job)
		if version == nil || version.Owner != "" {
			return false
		}
		version.Owner = e.ID
		return true
	})
	if err != nil {
		return "", err
	}
	if version := model.Job(job); version != nil {
		return version.Owner, nil
	}
	return "", wire.NoModel(name)
}

// forward hands a call to the owner of its state.
func (e *Executor) forward(ctx context.Context, owner, name string, version int, call wire.Call) (*wire.Result, error) {
	call.Version = version
	result := new(wire.Result)
	request := bus.Request{Subject: ownerPrefix(owner) + wire.Escape(name), Listener: "owner of the model's state", Patience: bus.Patience}
	err := e.conn.Ask(ctx, request, &call, result)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, stateLost(name, version)
	}
	return result, err
}

func stateLost(name string, version int) error {
	return status.Errorf(status.DataLoss, "the state of version %d of model %q went with the executor that held it", version, name).
		WithHint("load the model again to start from its saved state")
}
