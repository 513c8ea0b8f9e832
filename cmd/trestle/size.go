package main

import (
	"errors"
	"math"

	"github.com/dustin/go-humanize"
)

// byteSize is the value of a flag such as --model-memory 1.5GiB.
type byteSize int64

func (b *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size > math.MaxInt64 {
		return errors.New("want a size such as 500MB or 2GiB")
	}
	*b = byteSize(size)
	return nil
}

func (b *byteSize) String() string {
	if *b == 0 {
		return "0" // which help leaves out as a default
	}
	return humanize.IBytes(uint64(*b))
}

func (*byteSize) Type() string { return "size" }
