package stack_test

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// deployment is services that share only a stock NATS server.
type deployment struct {
	*bustest.Server
	t      *testing.T
	client *client.Client
}

func deploy(t *testing.T) *deployment {
	d := &deployment{Server: bustest.NewServer(t), t: t}
	d.client = bustest.Must(client.Connect(bustest.Context(t), d.URL))(t)
	t.Cleanup(func() { _ = d.client.Close() })
	return d
}

func (d *deployment) add(services ...stack.Service) *stack.Stack {
	return start(d.t, stack.Config{Server: d.URL, Services: services})
}

func (d *deployment) addCompilers() *stack.Stack {
	return d.add(stack.Importer, stack.Clusterer, stack.Lowerer)
}

func (d *deployment) addExecutor(role stack.Role) *stack.Stack {
	return start(d.t, stack.Config{Server: d.URL, Services: []stack.Service{stack.Executor}, Role: role})
}

// watch returns a function that lists the subjects seen so far, with each job as "JOB".
func (d *deployment) watch(wildcard string) func() []string {
	plain, messages := d.Plain(), make(chan *nats.Msg, 10_000)
	bustest.Must(plain.ChanSubscribe(wildcard, messages))(d.t)
	bustest.Check(d.t, plain.Flush())
	var subjects []string
	return func() []string {
		bustest.Check(d.t, plain.Flush())
		for len(messages) > 0 {
			subjects = append(subjects, regexp.MustCompile(`\.[a-z0-9]{26}\.`).ReplaceAllString((<-messages).Subject, ".JOB."))
		}
		return subjects
	}
}

func TestEveryArrowIsAChannel(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	for _, service := range stack.Services() {
		d.add(service)
	}
	seen := d.watch("trestle.host_compute.>")
	load(t, d.client, "m", bustest.Scale(2, -1))
	wantY(t, d.client, "m", feed[float32](1, 2), 2, 4)
	want := []string{
		"trestle.host_compute.clusterer.JOB.host_compute_channel_0_args",
		"trestle.host_compute.lowerer.JOB.host_compute_channel_0_args",
		"trestle.host_compute.executor.JOB.host_compute_channel_0_args",
		"trestle.host_compute.lowerer.JOB.host_compute_channel_0_args",
		"trestle.host_compute.executor.JOB.host_compute_channel_0_retvals",
	}
	if got := seen(); !slices.Equal(got, want) {
		t.Errorf("a load and a first call used\n%s", strings.Join(got, "\n"))
	}

	// Until the executor has heard of the load, calls read the catalogue. Idle services also poll their queues and send heartbeats.
	all := d.watch(">")
	bustest.Eventually(t, "three calls in a row to use one request and one reply each", func() bool {
		before := len(all())
		for range 3 {
			wantY(t, d.client, "m", feed[float32](3, 4), 6, 8)
		}
		got := all()[before:]
		return len(got) == 6 && got[0] == "trestle.run.m" && got[2] == got[0] && got[4] == got[0]
	})
}

func TestSubmissionsWaitForEachService(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	_, err := d.client.Models(bustest.Context(t))
	bustest.WantError(t, err, status.Unavailable, "trestle serve")
	d.addExecutor(stack.Host)

	next := map[client.State]stack.Service{
		client.Queued: stack.Importer, client.Clustering: stack.Clusterer, client.Lowering: stack.Lowerer, client.Initialising: stack.Executor,
	}
	bustest.Must(d.client.Load(bustest.Context(t), "m", client.Bytes(bustest.Scale(2, 1)), client.LoadOptions{Progress: func(p client.Progress) {
		if service, missing := next[p.State]; missing {
			delete(next, p.State)
			d.add(service)
		}
	}}))(t)
	wantY(t, d.client, "m", feed[float32](4), 8)
}

func TestLateExecutorsNeedNoCompiler(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	compilers, first := d.addCompilers(), d.addExecutor("")
	load(t, d.client, "m", bustest.Scale(3, -1))
	wantY(t, d.client, "m", feed[float32](1, 2), 3, 6)
	bustest.Check(t, compilers.Close())
	bustest.Check(t, first.Close())

	d.addExecutor("")
	wantY(t, d.client, "m", feed[float32](2, 3), 6, 9)
	_, err := d.client.Call(bustest.Context(t), "m", feed[float32](1, 2, 3))
	bustest.WantError(t, err, status.Unavailable, "no lowerer")
}

func TestLargeThingsCrossAStockServer(t *testing.T) {
	t.Parallel()
	const length = 700_000
	d := deploy(t)
	d.add()
	if model := load(t, d.client, "m", bustest.Offset(length)); model.WeightBytes != 4*length {
		t.Errorf("got %d bytes of weights, want %d", model.WeightBytes, 4*length)
	}
	x, want := make([]float32, length), make([]float32, length)
	for i := range x {
		x[i] = float32(i)
		want[i] = x[i] + 12.078431
	}
	wantY(t, d.client, "m", feed(x...), want...)
}

func TestEveryExecutorSeesLoadsAndUnloadsAtOnce(t *testing.T) {
	t.Parallel()
	d, ctx := deploy(t), bustest.Context(t)
	d.add()
	d.add()
	d.addExecutor("")
	for factor := float32(1); factor <= 4; factor++ {
		load(t, d.client, "m", bustest.Scale(factor, 1))
		for range 10 {
			wantY(t, d.client, "m", feed[float32](1), factor)
		}
	}
	bustest.Check(t, d.client.Unload(ctx, "m"))
	for range 10 {
		_, err := d.client.Call(ctx, "m", feed[float32](1))
		bustest.WantError(t, err, status.NotFound, `"m"`)
	}
}

func TestHostWorkCrossesTheBus(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	d.addCompilers()
	d.addExecutor(stack.Device)
	leaving := d.addExecutor(stack.Host)
	d.addExecutor(stack.Host)
	seen := d.watch("trestle.host_compute.host.>")
	load(t, d.client, "m", []byte(bustest.Parse))

	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			for round := range 10 {
				if i == 0 && round == 5 {
					_ = leaving.Close()
				}
				result, err := d.client.Call(bustest.Context(t), "m", feed(string(rune('0'+i))))
				if err != nil || tensor.Data[float32](result.Outputs["y"])[0] != float32(i*i) {
					t.Errorf("%d squared gave %v, %v", i, result, err)
				}
			}
		})
	}
	callers.Wait()
	want := []string{"trestle.host_compute.host.JOB.host_compute_channel_0_args", "trestle.host_compute.host.JOB.host_compute_channel_0_retvals"}
	if got := slices.Compact(slices.Sorted(slices.Values(seen()))); !slices.Equal(got, want) {
		t.Errorf("the host work used %q", got)
	}
	_, err := d.client.Call(bustest.Context(t), "m", feed("seven"))
	bustest.WantError(t, err, status.InvalidArgument, `"number"`, "seven")
}

func TestServicesOutliveTheServer(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	services := d.add()
	load(t, d.client, "m", bustest.Scale(2, 1))
	wantY(t, d.client, "m", feed[float32](1), 2)
	d.Restart()
	bustest.Eventually(t, "the services to come back", func() bool {
		_, err := d.client.Models(context.Background())
		return err == nil && services.Ready(context.Background()) == nil
	})
	wantY(t, d.client, "m", feed[float32](1), 2)
	load(t, d.client, "m", bustest.Scale(5, 1))
	wantY(t, d.client, "m", feed[float32](1), 5)
}
