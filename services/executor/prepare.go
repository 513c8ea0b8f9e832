package executor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/runtime/interp"
	"github.com/trestle-ml/trestle/internal/runtime/ledger"
	"github.com/trestle-ml/trestle/internal/transport/artefacts"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// worthPreparing is how many bytes of weights make a first call wait for longer than its compilation does.
const worthPreparing = 1 << 20

// guessedLengths are tried in turn for the open dimensions that are not an input's first, such as a sentence's length or an image's height.
var guessedLengths = []int{128, 224, 16, 3, 1}

// isWorthPreparing is false for a temporary model, whose first call follows at once and knows its shapes.
func isWorthPreparing(name string, manifest *wire.Manifest) bool {
	return manifest.WeightBytes >= worthPreparing && !strings.HasPrefix(name, wire.TemporaryPrefix)
}

// prepareWeights leaves the weights of each signature that can run in the form that its programs read.
func (e *Executor) prepareWeights(ctx context.Context, in *instance) (err error) {
	if !isWorthPreparing(in.name, in.manifest) {
		return nil
	}
	ctx, preparing := span.Start(ctx, "prepare model")
	defer func() { span.End(preparing, err) }()
	for i := range in.manifest.Signatures {
		signature := &in.manifest.Signatures[i]
		if r, err := e.routeOf(ctx, in, signature); err == nil {
			if err := prepareRoute(ctx, r, signature); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// prepareRoute leaves to the first call whatever no guess at the shapes can reach.
func prepareRoute(ctx context.Context, r *route, signature *graph.Signature) error {
	for _, length := range guessedLengths {
		feeds, guessed := make([]*tensor.Tensor, len(r.plan.Feeds)), false
		for i, feed := range r.plan.Feeds {
			dtype, _ := graph.Declared(signature.Inputs[i])
			declared := r.shapes[i]
			shape := slices.Clone(declared.Dims)
			if declared.UnknownRank {
				shape = tensor.Shape{1}
			}
			for axis, size := range shape {
				if size < 0 && axis == 0 {
					shape[axis] = 1
				} else if size < 0 {
					shape[axis], guessed = length, true
				}
			}
			dtype = cmp.Or(feed.DType, dtype, tensor.Float32)
			if tensor.CheckSize(dtype, shape) != nil {
				return nil //nolint:nilerr // no call could feed it either
			}
			feeds[i] = cmp.Or(r.defaults[i], tensor.New(dtype, shape))
		}
		err := r.runner.Prepare(ctx, feeds)
		if !errors.Is(err, interp.ErrGuess) {
			return err
		}
		if !guessed || status.CodeOf(err).Retryable() {
			break
		}
	}
	return nil
}

// takeCalls subscribes to calls, and returns once the weights of the models that are serving are prepared, or warmTime is over.
// If there is another executor, calls go there meanwhile.
func (e *Executor) takeCalls(ctx context.Context) error {
	subscribe := sync.OnceValue(func() error { return errors.Join(e.serveCalls(wire.RunPrefix), e.serveCalls(wire.SignaturePrefix)) })
	ctx, cancel := context.WithTimeout(ctx, warmTime)
	defer cancel()
	models := e.worthLoading(ctx)
	if len(models) > 0 && len(e.roster.Others(ctx)) == 0 {
		_ = subscribe() // its error is returned below
	}
	for _, model := range models {
		in, err := e.acquire(ctx, model, model.Current())
		if err == nil {
			account := ledger.Process.Open(ctx, in.name)
			err = e.prepareWeights(account, in)
			account.Close()
			in.release()
		}
		if err != nil {
			e.conn.Logger.Warn("could not prepare a model before its first call", "model", model.Name, "error", err)
		}
		if ctx.Err() != nil {
			break
		}
	}
	return subscribe()
}

// worthLoading returns as many of the serving models that are worth preparing as the executor may keep, the latest first.
// One with written state is left to its owner. If the store cannot tell, first calls do the work.
func (e *Executor) worthLoading(ctx context.Context) (chosen []*wire.Model) {
	models, _ := e.store.Catalogue.Models(ctx)
	slices.SortFunc(models, func(a, b *wire.Model) int { return b.Current().Changed.Compare(a.Current().Changed) })
	room := e.instances.Limit
	for _, model := range models {
		if model.Serving == 0 || model.Current().IsWritten() {
			continue
		}
		manifest, err := artefacts.Load[wire.Manifest](ctx, e.store.Artefacts, model.Current().Manifest)
		if err == nil && isWorthPreparing(model.Name, manifest) && manifestBytes(manifest) <= room {
			chosen, room = append(chosen, model), room-manifestBytes(manifest)
		}
	}
	return chosen
}
