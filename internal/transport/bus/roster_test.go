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
	if others := bustest.Must(slow.Enrol("members", "slow"))(t).Others(ctx); len(others) > 0 {
		t.Errorf("the first to join found %v", others)
	}
	stall := func() {
		link.Lock()
		time.AfterFunc(300*time.Millisecond, link.Unlock)
	}
	asker, leaving := server.Join("asker"), server.Join("leaving")
	stall()
	roster := bustest.Must(asker.Enrol("members", "asker"))(t)
	lists := func(ids ...string) func() bool { return func() bool { return slices.Equal(roster.Others(ctx), ids) } }
	if !lists("slow")() {
		t.Error("a newcomer took a stalled replica for none")
	}
	bustest.Must(leaving.Enrol("members", "leaving"))(t)
	bustest.Eventually(t, "both to be listed", lists("leaving", "slow"))
	bustest.Check(t, leaving.Drain(ctx))
	bustest.Eventually(t, "one to have gone", lists("slow"))

	stall()
	if !lists("slow")() {
		t.Error("a replica that stalled for 300 ms was left out")
	}
	link.Lock()
	bustest.Eventually(t, "a frozen replica to be left out", lists())
	link.Unlock()
	bustest.Eventually(t, "it to be back", lists("slow"))
}
