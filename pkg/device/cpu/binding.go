package cpu

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/device"
	"github.com/trestle-ml/trestle/pkg/status"
)

// binding is an executable's kept values for one set of weights.
type binding struct {
	// weights has the key of each steady parameter's weight.
	weights   []string
	addresses []unsafe.Pointer
	held      []*preparedValue
	cache     *preparedCache
	// users counts the running calls, and the executable's list.
	users    atomic.Int32
	cleanups []runtime.Cleanup
}

func (b *binding) release() {
	if b.users.Add(-1) == 0 {
		b.cache.release(b.held)
	}
}

func (b *binding) retire() {
	for _, cleanup := range b.cleanups {
		cleanup.Stop()
	}
	b.release()
}

func (b *binding) suits(args []device.Argument) bool {
	for i, arg := range args {
		if arg.Weight != nil && arg.Weight.Key != b.weights[i] {
			return false
		}
	}
	return true
}

// maxBindings is how many sets of weights can take turns with one program without being prepared again.
const maxBindings = 16

// bindings is a list, because models of one architecture share their programs. For the same reason new
// weights do not show that the old ones are finished with: a binding goes when one of its weights becomes
// garbage, as when a variable is written or its model unloaded.
type bindings struct {
	mu sync.Mutex
	// recent has the latest used last.
	recent []*binding
	// preparing is a lock that a caller can give up waiting for.
	preparing chan struct{}
}

// use returns the binding for some arguments, which the caller must release, or nil.
func (l *bindings) use(args []device.Argument) *binding {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, b := range slices.Backward(l.recent) {
		if b.suits(args) {
			l.recent = append(slices.Delete(l.recent, i, i+1), b)
			b.users.Add(1)
			return b
		}
	}
	return nil
}

func (l *bindings) add(b *binding, args []device.Argument) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b.users.Add(1)
	for i, arg := range args {
		if arg.Weight != nil {
			b.weights[i], b.cleanups = arg.Weight.Key, append(b.cleanups, runtime.AddCleanup(arg.Weight, l.remove, b))
		}
	}
	if l.recent = append(l.recent, b); len(l.recent) > maxBindings {
		l.recent[0].retire()
		l.recent = slices.Delete(l.recent, 0, 1)
	}
}

func (l *bindings) remove(b *binding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.recent, b); i >= 0 {
		l.recent = slices.Delete(l.recent, i, i+1)
		b.retire()
	}
}

func (l *bindings) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range l.recent {
		b.retire()
	}
	l.recent = nil
}

// bind returns the kept values for the weights among args, and prepares those that the device lacks.
func (e *executable) bind(ctx context.Context, args []device.Argument) (*binding, error) {
	if b := e.bindings.use(args); b != nil {
		return b, nil
	}
	select {
	case e.bindings.preparing <- struct{}{}:
		defer func() { <-e.bindings.preparing }()
	case <-ctx.Done():
		return nil, status.From(ctx.Err())
	}
	if b := e.bindings.use(args); b != nil {
		return b, nil
	}
	b := &binding{weights: make([]string, len(args)), cache: &e.device.prepared}
	b.users.Store(1)
	if err := e.prepare(ctx, b, args); err != nil {
		b.release()
		return nil, err
	}
	e.bindings.add(b, args)
	return b, nil
}
