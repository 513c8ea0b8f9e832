package bus

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/trestle-ml/trestle/pkg/status"
)

const (
	// tryTime bounds one round trip to JetStream, so that a lost message does not cost a whole deadline.
	tryTime = 20 * time.Second
	// Patience is how long to keep trying a service that is missing: long enough for a replica to
	// take over or a connection to come back, and short enough to count as a quick answer.
	Patience = 2 * time.Second
)

// Backoff returns waits that start at a few round trips and stop after patience, or never if it is 0.
func Backoff(patience time.Duration) *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(2*time.Millisecond), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(500*time.Millisecond), backoff.WithMaxElapsedTime(patience))
}

// Retry repeats an attempt while its error is one that may pass. Patience counts from the first failure.
func Retry(ctx context.Context, patience time.Duration, attempt func() error) error {
	err := attempt()
	if !status.CodeOf(err).Retryable() {
		return err
	}
	waits := Backoff(patience)
	for wait := waits.NextBackOff(); wait != backoff.Stop && status.CodeOf(err).Retryable(); wait = waits.NextBackOff() {
		select {
		case <-time.After(wait):
			err = attempt()
		case <-ctx.Done():
			return status.Errorf(status.CodeOf(ctx.Err()), "gave up waiting: %v", err)
		}
	}
	return err
}

// Try makes one round trip to the server, and gives its error a code.
func Try(ctx context.Context, trip func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, tryTime)
	defer cancel()
	err := trip(bounded)
	if err != nil && ctx.Err() != nil {
		return Ended(ctx, "the bus")
	}
	return translate(err)
}

// Do is Try with retries, for a round trip that can safely be repeated.
func Do(ctx context.Context, trip func(context.Context) error) error {
	return Retry(ctx, Patience, func() error { return Try(ctx, trip) })
}

// Ended returns the error for a context that ended during a wait for something.
func Ended(ctx context.Context, awaited string) error {
	if status.CodeOf(ctx.Err()) == status.Canceled {
		return status.Errorf(status.Canceled, "cancelled while waiting for %s", awaited)
	}
	return status.Errorf(status.DeadlineExceeded, "timed out waiting for %s", awaited)
}
