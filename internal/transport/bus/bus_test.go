package bus_test

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/internal/transport/bus"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/status"
)

var request = bus.Request{Subject: "echo", Listener: "echo"}

// serve starts a service that calls handle and then returns the request's data.
func serve(t *testing.T, server *bustest.Server, subject string, limit int, handle func(context.Context) error) *bus.Conn {
	conn := server.Join("echo")
	bustest.Check(t, conn.Serve(bus.Endpoint{Subject: subject, Limit: limit, Handle: func(ctx context.Context, message *bus.Message) (wire.Answer, error) {
		var echo wire.Artefact
		if err := wire.Decode(message.Body, &echo); err != nil {
			return nil, err
		}
		return &echo, handle(ctx)
	}}))
	bustest.Check(t, conn.Ping(bustest.Context(t)))
	return conn
}

func ask(ctx context.Context, conn *bus.Conn, r bus.Request) error {
	return conn.Ask(ctx, r, new(wire.Artefact), new(wire.Artefact))
}

func askLater(ctx context.Context, conn *bus.Conn, r bus.Request) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- ask(ctx, conn, r) }()
	return outcome
}

func TestBodiesOfAnySizeArriveWhole(t *testing.T) {
	t.Parallel()
	server := bustest.NewServer(t)
	serve(t, server, "echo", 2, func(context.Context) error { return nil })
	asker := server.Join("asker")
	for _, size := range []int{1, 1<<20 - 2100, 1<<20 - 30, 1 << 20, 3<<20 + 1} {
		sent, got := &wire.Artefact{Data: bytes.Repeat([]byte("abcdefg"), size)[:size]}, new(wire.Artefact)
		if err := asker.Ask(bustest.Context(t), request, sent, got); err != nil || !bytes.Equal(got.Data, sent.Data) {
			t.Errorf("sent %d bytes, got %d and %v", size, len(got.Data), err)
		}
	}
	for _, header := range []nats.Header{
		{wire.PartsHeader: {"two.tokens"}, wire.SizeHeader: {"9"}},
		{wire.PartsHeader: {"absent"}, wire.SizeHeader: {"1000000000"}},
		{wire.TimeoutHeader: {"soon"}},
	} {
		reply := bustest.Must(asker.NATS.RequestMsgWithContext(bustest.Context(t), &nats.Msg{Subject: "echo", Header: header, Data: []byte("{}")}))(t)
		if !strings.Contains(string(reply.Data), `"error"`) {
			t.Errorf("the headers %v gave %s", header, reply.Data)
		}
	}
}

func TestAFullPoolIsBusyAndDrainsWhole(t *testing.T) {
	t.Parallel()
	server, ctx := bustest.NewServer(t), bustest.Context(t)
	started, finish := make(chan bool), make(chan bool)
	service := serve(t, server, "echo", 2, func(context.Context) error {
		started <- true
		<-finish
		return nil
	})
	asker, hasty := server.Join("asker"), request
	hasty.Patience = time.Millisecond
	first, second := askLater(ctx, asker, request), askLater(ctx, asker, request)
	<-started
	<-started
	bustest.WantError(t, ask(ctx, asker, hasty), status.Busy, "2 requests")

	drained := make(chan error)
	go func() { drained <- service.Drain(ctx) }()
	bustest.Eventually(t, "the service to stop listening", func() bool { return status.CodeOf(ask(ctx, asker, hasty)) == status.Unavailable })
	close(finish)
	for _, outcome := range []<-chan error{first, second, drained} {
		bustest.Check(t, <-outcome)
	}
}

// This one runs alone, so that its pool is the only one.
func TestAPoolKeepsFourGoroutinesAfterABurst(t *testing.T) {
	const burst = 32
	server, ctx := bustest.NewServer(t), bustest.Context(t)
	started, finish := make(chan bool), make(chan bool)
	serve(t, server, "echo", burst, func(context.Context) error {
		started <- true
		<-finish
		return nil
	})
	asker := server.Join("asker")
	var outcomes []<-chan error
	for range burst {
		outcomes = append(outcomes, askLater(ctx, asker, request))
		<-started
	}
	_, busy := bustest.Goroutines()
	close(finish)
	for _, outcome := range outcomes {
		bustest.Check(t, <-outcome)
	}
	bustest.Eventually(t, "all but four to end", func() bool {
		idle, others := bustest.Goroutines()
		kept := slices.Collect(maps.Values(idle))
		return others <= busy-2*burst && len(kept) == 1 && kept[0] == 4 // a request had a goroutine at each end
	})
}

func TestDeadlinesAndCancellationTravel(t *testing.T) {
	t.Parallel()
	server := bustest.NewServer(t)
	deadlines, ended := make(chan time.Time), make(chan error)
	serve(t, server, "echo", 1, func(ctx context.Context) error {
		deadline, _ := ctx.Deadline()
		deadlines <- deadline
		<-ctx.Done()
		ended <- ctx.Err()
		return nil
	})
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	outcome := askLater(ctx, server.Join("asker"), request)
	if left := time.Until(<-deadlines); left < 59*time.Minute || left > 61*time.Minute {
		t.Errorf("the handler has %v, want an hour", left)
	}
	cancel()
	bustest.WantError(t, <-outcome, status.Canceled)
	bustest.WantError(t, <-ended, status.Canceled)
}

func TestAFailureIsReportedOnce(t *testing.T) {
	t.Parallel()
	server := bustest.NewServer(t)
	var calls atomic.Int32
	serve(t, server, "echo", 2, func(context.Context) error {
		if calls.Add(1) == 1 {
			panic("a bug")
		}
		return status.Errorf(status.Unavailable, "half done")
	})
	asker := server.Join("asker")
	bustest.WantError(t, ask(bustest.Context(t), asker, request), status.Internal, "a bug")
	bustest.WantError(t, ask(bustest.Context(t), asker, request), status.Unavailable, "half done")
	if calls.Load() != 2 {
		t.Errorf("two requests ran %d times", calls.Load())
	}
}

func TestAChannelOutlivesASilentListener(t *testing.T) {
	t.Parallel()
	server, ctx := bustest.NewServer(t), bustest.Context(t)
	plain := server.Plain()
	frozen := bustest.Must(plain.QueueSubscribeSync(wire.Channels(wire.Host), "echo"))(t)
	bustest.Check(t, plain.Flush())
	asker := server.Join("asker")
	outcome := askLater(ctx, asker, bus.Request{Channel: &wire.Channel{Listener: wire.Host}})
	bustest.Must(frozen.NextMsgWithContext(ctx))(t)
	serve(t, server, wire.Channels(wire.Host), 9, func(context.Context) error { return nil })
	bustest.Check(t, frozen.Unsubscribe())
	bustest.Check(t, <-outcome)
}

func TestARequestThatMayHaveRunIsNeverCalledBusy(t *testing.T) {
	t.Parallel()
	server, ctx := bustest.NewServer(t), bustest.Context(t)
	plain := server.Plain()
	lost := bustest.Must(plain.QueueSubscribeSync("work", "echo"))(t)
	bustest.Check(t, plain.Flush())
	outcome := askLater(ctx, server.Join("asker"), bus.Request{Subject: "work", Repeatable: true, Patience: time.Millisecond})
	bustest.Must(lost.NextMsgWithContext(ctx))(t)
	serve(t, server, "work", 9, func(context.Context) error { return status.Errorf(status.Busy, "no room") })
	bustest.Check(t, lost.Unsubscribe())
	bustest.WantError(t, <-outcome, status.Unavailable, "no room")
}

func TestQueuedWorkIsRetriedOrSetAside(t *testing.T) {
	t.Parallel()
	server, ctx := bustest.NewServer(t), bustest.Context(t)
	conn := server.Join(wire.Lowerer)
	for _, stream := range bus.QueueStreams() {
		bustest.Must(conn.JetStream.CreateStream(ctx, stream))(t)
	}
	for range 2 { // the repeat is dropped
		bustest.Check(t, conn.Enqueue(ctx, wire.Lowerer, &wire.Task{Job: "j", Channel: 3}))
	}
	var deliveries atomic.Int32
	failures := make(chan error, 2)
	bustest.Check(t, conn.Consume(ctx, bus.Worker{
		Limit: 1,
		Handle: func(_ context.Context, message *bus.Message) error {
			if deliveries.Add(1) == 1 {
				return status.Errorf(status.Unavailable, "not yet")
			}
			return status.Invalidf("no good: %s", message.Subject)
		},
		Fail: func(_ context.Context, _ *bus.Message, cause *status.Error) error {
			failures <- cause
			return nil
		},
	}))
	bustest.WantError(t, <-failures, status.InvalidArgument, "trestle.host_compute.lowerer.j.host_compute_channel_3_args")
	stream := bustest.Must(conn.JetStream.Stream(ctx, "TRESTLE_WORK"))(t)
	bustest.Eventually(t, "the queue to empty", func() bool { return bustest.Must(stream.Info(ctx))(t).State.Msgs == 0 })
	if deliveries.Load() != 2 {
		t.Errorf("got %d deliveries, want 2", deliveries.Load())
	}
}

func TestCachedWorkOutlastsItsAsker(t *testing.T) {
	t.Parallel()
	server := bustest.NewServer(t)
	conn, started, finish, ended := server.Join("echo"), make(chan bool), make(chan bool), make(chan error)
	bustest.Check(t, conn.Serve(bus.Endpoint{Subject: "echo", Limit: 1, Cached: true, Handle: func(ctx context.Context, _ *bus.Message) (wire.Answer, error) {
		started <- true
		<-finish
		ended <- ctx.Err()
		return new(wire.Artefact), nil
	}}))
	bustest.Check(t, conn.Ping(bustest.Context(t)))
	asker := server.Join("asker")
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	outcome := askLater(ctx, asker, request)
	<-started
	bustest.WantError(t, <-outcome, status.DeadlineExceeded)
	time.Sleep(50 * time.Millisecond) // for the cancellation to arrive
	close(finish)
	bustest.Check(t, <-ended)
}
