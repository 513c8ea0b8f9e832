//go:build !amd64

package jit

import "unsafe"

const canCall = false

func call(_, _ unsafe.Pointer) { panic("jit: a kernel was called although Available is false") }
