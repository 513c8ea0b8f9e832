package jit

import "unsafe"

const canCall = true

//go:noescape
func call(entry, args unsafe.Pointer)
