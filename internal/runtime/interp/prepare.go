package interp

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"github.com/trestle-ml/trestle/internal/hostlib/png"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// dryRunHostTime bounds a dry run's wait for host work, which was not written for zeros and may never end on them.
const dryRunHostTime = 5 * time.Second

// ErrGuess marks the failure of a dry run that other inputs might not meet.
var ErrGuess = errors.New("the inputs were guessed")

// weightsError is a dry run's failure to prepare weights.
type weightsError struct{ error }

func (e weightsError) Unwrap() error { return e.error }

// Prepare fetches and prepares the weights that a call with feeds of these shapes would need. It is a dry run, which has no effects:
// programs are compiled and given their weights but give zeros, and so do host ops that have effects or fail. A loop's body runs once.
func (r *Runner) Prepare(ctx context.Context, feeds []*tensor.Tensor) error {
	return r.dryRun(ctx, &call{Model: r.model, dry: true}, feeds)
}

func (r *Runner) dryRun(ctx context.Context, c *call, feeds []*tensor.Tensor) (err error) {
	r.model.calls.RLock()
	defer r.model.calls.RUnlock()
	if c.ahead != nil { // a writer would wait for the compiler, and every reader for the writer
		var cancel context.CancelFunc
		ctx, cancel = r.model.calls.untilWanted(ctx)
		defer cancel()
	}
	defer func() {
		if _, isReal := errors.AsType[weightsError](err); err != nil && !isReal && ctx.Err() == nil {
			err = errors.Join(ErrGuess, err)
		}
	}()
	defer status.Recover(&err)
	_, err = r.call(ctx, c, valuesOf(feeds))
	return err
}

// executeDry stands in for running a program, once its arguments have been gathered.
func (l *launch) executeDry(ctx context.Context, f *frame, p *program) error {
	if err := p.Prepare(ctx, l.args); err != nil {
		return weightsError{err}
	}
	for i, number := range l.step.Out {
		shape := p.results[i].Shape
		if p.template != nil {
			shape = p.template.Results[i].Sizes(l.fit.sizes)
		}
		if f.values[number] = (value{tensor: tensor.New(p.results[i].DType, shape)}); l.opaqueResults[i] {
			f.values[number] = value{tensor: tensor.Vector("")} // a ticket does not show its value's shape
		}
	}
	return nil
}

// sampleFiles returns what a dry run gives an op that decodes a file, whose contents decide its shapes: a picture, and a second of silence.
var sampleFiles = sync.OnceValue(func() []string {
	const side, samples = 224, 16000
	picture, _ := png.Encode(tensor.New(tensor.Uint8, tensor.Shape{side, side, 3}), 1) // only a wrong level fails
	sound := []byte("RIFF")
	for _, field := range []any{uint32(36 + 2*samples), []byte("WAVEfmt "), []uint32{16, 1 | 1<<16, samples, 2 * samples, 2 | 16<<16}, []byte("data"), uint32(2 * samples), make([]int16, samples)} {
		sound, _ = binary.Append(sound, binary.LittleEndian, field)
	}
	return []string{string(picture), string(sound)}
})

// runDry stands in for running a host op.
func runDry(k *op.Call) ([]*tensor.Tensor, error) {
	if k.Op.Worker == nil && !k.Op.Does(^(op.Reads | op.Scratch | op.Checks)) {
		ctx, cancel := context.WithTimeout(k.Context, dryRunHostTime)
		defer cancel()
		k.Context = ctx
		if outputs, err := k.Run(); err == nil {
			return outputs, nil
		}
		if len(k.In) > 0 && k.In[0].DType() == tensor.String && k.In[0].Len() == 1 {
			for _, file := range sampleFiles() {
				k.In[0] = tensor.Scalar(file)
				if outputs, err := k.Run(); err == nil {
					return outputs, nil
				}
			}
		}
	}
	inference := &op.Inference{Node: k.Node, Const: func(i int) *tensor.Tensor { return k.In[i] }}
	for _, input := range k.In {
		inference.In = append(inference.In, input.Shape())
	}
	shapes, err := inference.Infer()
	outputs := make([]*tensor.Tensor, len(shapes))
	for i, shape := range shapes {
		outputs[i] = tensor.New(k.OutTypes[i], shape)
	}
	return outputs, err
}
