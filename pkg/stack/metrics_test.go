package stack_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/pkg/stack"
)

func TestMetricsCountLoadsAndCalls(t *testing.T) {
	t.Parallel()
	s := start(t, stack.Config{Metrics: true})
	load(t, s.Client(), "m", bustest.Scale(2, -1))
	call := feed[float32](1)
	call.Signature = "serving_default"
	for range 3 {
		wantY(t, s.Client(), "m", call, 2)
	}
	load(t, s.Client(), "weighty", bustest.Offset(1000))
	bustest.Must(s.Client().Call(bustest.Context(t), "weighty", feed[float32](1)))(t)
	awaitQueues(t, s.Client())
	page := httptest.NewRecorder()
	s.Metrics().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, want := range []string{
		`trestle_call_duration_seconds_count{code="ok",model="m",signature="serving_default"} 3`,
		`trestle_compile_duration_seconds_count{code="ok",kind="program"} 2`,
		`trestle_device_bytes{use="weights"} 4000`,
		`trestle_device_bytes{use="activations"} `,
		`trestle_cache_duration_seconds_count{code="ok",kind="plan",result="hit"}`,
		`trestle_message_duration_seconds_count{code="ok",endpoint="model",service="importer"} 2`,
		`trestle_backlog{service="importer"} 0`,
		`go_memstats_heap_inuse_bytes`,
	} {
		if !strings.Contains(page.Body.String(), want) {
			t.Fatalf("want %s in:\n%s", want, page.Body)
		}
	}
}

func TestStatusShowsReplicasAndBacklogs(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	d.add(stack.Importer)
	d.addExecutor(stack.Device)
	d.addExecutor(stack.Host)
	plain := d.Plain()
	for range 3 {
		bustest.Check(t, plain.Publish("trestle.intake", bustest.Scale(2, -1)))
	}
	bustest.Eventually(t, "three loads to await a clusterer", func() bool {
		stages := bustest.Must(d.client.Status(bustest.Context(t)))(t)
		importers, executors := stages[0].Replicas, stages[3].Replicas
		return stages[0].Backlog == 0 && stages[1].Backlog == 3 && len(stages[1].Replicas) == 0 &&
			len(importers) == 1 && importers[0].Handled >= 3 && len(executors) == 2 && executors[0].Role == "device"
	})

	var info micro.Info
	bustest.Check(t, json.Unmarshal(bustest.Must(plain.Request("$SRV.INFO.trestle-importer", nil, time.Minute))(t).Data, &info))
	if info.Type != micro.InfoResponseType || len(info.Endpoints) == 0 || info.Endpoints[0].Subject != "trestle.intake" {
		t.Errorf("discovery says %+v", info)
	}
}
