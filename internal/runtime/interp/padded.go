package interp

import (
	"context"
	"errors"
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/internal/base/buffers"
	"github.com/trestle-ml/trestle/internal/compiler/bounded"
	"github.com/trestle-ml/trestle/internal/compiler/lower"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// padArguments makes the arguments those of a padded program.
func (l *launch) padArguments() error {
	sizes := l.fit.sizes
	for i, shape := range l.template.Params {
		if arg := &l.args[i]; shape.IsPadded(sizes) {
			if arg.Resident != nil {
				var err error
				if arg.Value, err = arg.Resident.Fetch(); err != nil {
					return err
				}
			}
			*arg = device.Argument{Value: shape.Pad(arg.Value, sizes)}
		}
	}
	for _, extra := range l.template.Arguments(sizes) {
		l.args = append(l.args, device.Argument{Value: extra})
	}
	return nil
}

// runPadded is runProgram for a padded program. Nothing outside it sees any padding.
func (l *launch) runPadded(ctx context.Context, p *program, call device.Call) error {
	sizes := l.fit.sizes
	call.Host = l.answerPadded
	if err := l.runProgram(ctx, p, call); err != nil {
		return l.explain(ctx, err)
	}
	for i, shape := range l.template.Results {
		if shape.IsPadded(sizes) {
			padded, err := l.results[i].load(ctx)
			if err != nil {
				return err
			}
			l.results[i].weight.free()
			l.results[i] = value{tensor: shape.Crop(padded, sizes)}
			recycle(p, padded)
		}
	}
	for i, shape := range l.template.Params {
		if shape.IsPadded(sizes) {
			recycle(p, l.args[i].Value)
		}
	}
	return nil
}

// executeExactly follows a padded program that could not take the call's values.
func (l *launch) executeExactly(ctx context.Context, f *frame) error {
	exact, err := l.acquireExact(ctx)
	if err != nil {
		return err
	}
	defer exact.Release()
	clear(l.args)
	l.args, l.tickets = l.args[:0], nil
	return l.execute(ctx, f, exact.Value)
}

// recycle gives up a padded tensor, unless a device with memory of its own may still be copying it.
func recycle(p *program, padded *tensor.Tensor) {
	if _, hasMemory := p.Executable.(device.Keeper); !hasMemory {
		buffers.Put(padded.Bytes())
	}
}

// explain gives a failed check the message that it has for the true shapes.
func (l *launch) explain(ctx context.Context, failure error) error {
	if _, isCheck := errors.AsType[*hlo.FailedCheck](failure); !isCheck || l.hostFailed {
		return failure
	}
	return l.shapes.sampler.Load().Sample(ctx, l.spec(), func(sample *bounded.Sample, _ *lower.Outcome) error { return sample.Explain(failure) })
}

// answerPadded is answer for a padded program.
func (l *launch) answerPadded(ctx context.Context, index int, sent []*tensor.Tensor) ([]*tensor.Tensor, error) {
	at := slices.IndexFunc(l.template.Exchanges, func(e bounded.Exchange) bool { return e.Channel == index })
	if at < 0 {
		return nil, status.Invalidf("the padded program has no channel %d", index)
	}
	exchange := &l.template.Exchanges[at]
	received, err := l.answer(ctx, index, exchange.Crop(sent, l.fit.sizes))
	if err != nil {
		l.hostFailed = true
		return nil, err
	}
	return exchange.Pad(received, l.fit.sizes)
}
