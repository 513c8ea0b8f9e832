package interp

import (
	"context"
	"sync"

	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/runtime/slots"
)

// stateLock is a read-write lock whose readers can choose to give way to a writer.
type stateLock struct {
	sync.RWMutex
	// unwanted ends when a writer has to wait. The first writer in line holds next, and renews unwanted once it has the lock.
	next     sync.Mutex
	unwanted context.Context
	want     context.CancelFunc
}

func (l *stateLock) renew() { l.unwanted, l.want = context.WithCancel(context.Background()) }

func (l *stateLock) Lock() {
	l.next.Lock()
	defer l.next.Unlock()
	l.want()
	l.RWMutex.Lock()
	l.renew()
}

// untilWanted returns a context that ends as soon as a writer waits. The caller must hold the lock for reading.
func (l *stateLock) untilWanted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(l.unwanted, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// lock gives up the call's slot if it has to wait, as the holder of the lock may need that to finish.
func lock(ctx context.Context, try func() bool, wait func()) {
	if !try() {
		watch := span.Watch(ctx)
		defer watch.Lap("wait for state")
		defer slots.Pause(ctx)()
		wait()
	}
}
