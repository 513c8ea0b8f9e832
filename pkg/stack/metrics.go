package stack

import (
	"context"
	"net/http"
	"os"
	"time"

	"github.com/trestle-ml/trestle/pkg/bus"
)

// backlogTime is as long as a silent bus can hold up a scrape.
const backlogTime = 2 * time.Second

// Metrics returns a handler that answers in Prometheus's format, if Config.Metrics was set.
func (s *Stack) Metrics() http.Handler { return s.metrics }

func (s *Stack) measureBacklog(conn *bus.Conn) {
	s.metrics.Gauge("trestle.backlog", "Queued messages that a service has yet to finish.", "service", func(ctx context.Context) map[string]int {
		ctx, cancel := context.WithTimeout(ctx, backlogTime)
		defer cancel()
		backlog, _ := conn.Backlog(ctx) // without the bus, the metric is absent
		return backlog
	})
}

// metadata returns what discovery says of a replica.
func (s *Stack) metadata(service Service, r *replica) map[string]string {
	host, _ := os.Hostname() // it may go without
	metadata := map[string]string{"host": host}
	if service == Executor && s.config.Role != "" {
		metadata["role"] = string(s.config.Role)
	}
	if r.target != "" {
		metadata["target"] = r.target
	}
	return metadata
}
