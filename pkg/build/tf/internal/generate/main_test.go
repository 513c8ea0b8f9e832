package main

import (
	"bytes"
	"os"
	"testing"
)

func TestConstructorsAreUpToDate(t *testing.T) {
	want, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("../../ops.go")
	if err != nil || !bytes.Equal(bytes.ReplaceAll(got, []byte("\r\n"), []byte("\n")), want) {
		t.Errorf("the table of ops has changed: run `go generate ./pkg/build/tf` (%v)", err)
	}
}
