package main

import (
	"testing"
	"time"
)

func TestQuantilesAreOfCallsThatHappened(t *testing.T) {
	var times []time.Duration
	for ms := 200; ms > 0; ms-- {
		times = append(times, time.Duration(ms)*time.Millisecond)
	}
	var got benchReport
	got.summarise(times, 4*time.Second)
	if want := (benchReport{P50: 100, P99: 198, CallsPerSec: 50, Calls: 200}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
