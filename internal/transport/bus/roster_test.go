package bus_test

import (
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/internal/transport/bus"
)

// stalling is a link whose reader gets nothing while the lock is held.
type stalling struct {
	net.Conn
	sync.Mutex
}

func (s *stalling) Dial(network, address string) (_ net.Conn, err error) {
	s.Conn, err = net.Dial(network, address)
	return s, err
}

func (s *stalling) Read(into []byte) (int, error) {
	defer func() {
		s.Lock()
		defer s.Unlock()
	}()
	return s.Conn.Read(into)
}

func TestARosterTellsSlowReplicasFromThoseThatHaveGone(t *testing.T) {
	t.Parallel()
	server, ctx, link := bustest.NewServer(t), bustest.Context(t), new(stalling)
	slow := bustest.Must(bus.Connect(ctx, bus.Config{URL: server.URL, Name: "slow", Options: []nats.Option{nats.SetCustomDialer(link)}}))(t)
	defer slow.Close()
	roster, leaving := bustest.Must(server.Join("asker").Enrol("members", "asker"))(t), server.Join("leaving")
	bustest.Must(slow.Enrol("members", "slow"))(t)
	bustest.Must(leaving.Enrol("members", "leaving"))(t)
	lists := func(ids ...string) func() bool { return func() bool { return slices.Equal(roster.Others(ctx), ids) } }
	bustest.Eventually(t, "both to be listed", lists("leaving", "slow"))
	bustest.Check(t, leaving.Drain(ctx))
	bustest.Eventually(t, "one to have gone", lists("slow"))

	link.Lock()
	time.AfterFunc(300*time.Millisecond, link.Unlock)
	if !lists("slow")() {
		t.Error("a replica that stalled for 300 ms was left out")
	}
	link.Lock()
	bustest.Eventually(t, "a frozen replica to be left out", lists())
	link.Unlock()
	bustest.Eventually(t, "it to be back", lists("slow"))
}
