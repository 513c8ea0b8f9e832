package pages

import "golang.org/x/sys/unix"

// adviseHugePages is only advice: a system without them refuses it, and the memory works all the same.
func adviseHugePages(bytes []byte) { _ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) }
