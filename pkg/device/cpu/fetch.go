package cpu

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/trestle-ml/trestle/pkg/device"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Weights are loaded ahead of their use, up to this many bytes and this many weights.
const fetchAhead, fetchesAhead = 16 << 20, 8

// fetcher loads weights in the order in which they will be used, while earlier ones are being packed.
type fetcher struct {
	queue   []*fetch
	budget  *semaphore.Weighted
	cancel  context.CancelFunc
	running sync.WaitGroup
	// total counts the bytes of all the weights.
	total int
}

type fetch struct {
	cost  int64
	done  chan struct{}
	value *tensor.Tensor
	err   error
}

// startFetching loads the weights of the parameters among values.
func startFetching(ctx context.Context, values []*hlo.Value, weights map[*hlo.Value]*device.Weight) *fetcher {
	f := &fetcher{budget: semaphore.NewWeighted(fetchAhead)}
	ctx, f.cancel = context.WithCancel(ctx)
	var params []*hlo.Value
	for _, v := range values {
		if v.Op == hlo.Parameter {
			cost := min(max(v.Bytes(), fetchAhead/fetchesAhead), fetchAhead)
			params, f.queue, f.total = append(params, v), append(f.queue, &fetch{cost: int64(cost), done: make(chan struct{})}), f.total+v.Bytes()
		}
	}
	queue := f.queue
	f.running.Go(func() {
		for i, next := range queue {
			if f.budget.Acquire(ctx, next.cost) != nil {
				return
			}
			f.running.Go(func() { next.load(ctx, weights[params[i]], params[i].Type) })
		}
	})
	return f
}

func (f *fetch) load(ctx context.Context, weight *device.Weight, want hlo.Type) {
	defer close(f.done)
	defer status.Recover(&f.err)
	if f.value, f.err = weight.Load(ctx); f.err == nil {
		f.err = hlo.CheckTensors("weights", []*tensor.Tensor{f.value}, []hlo.Type{want})
	}
}

// next waits for the bytes of the next weight.
func (f *fetcher) next(ctx context.Context) ([]byte, error) {
	first := f.queue[0]
	select {
	case <-first.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	f.queue = f.queue[1:]
	f.budget.Release(first.cost)
	if first.err != nil {
		return nil, first.err
	}
	bytes := first.value.Bytes()
	first.value = nil
	return bytes, nil
}

func (f *fetcher) stop() {
	f.cancel()
	f.running.Wait()
}
