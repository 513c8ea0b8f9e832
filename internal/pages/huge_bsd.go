//go:build unix && !linux

package pages

func adviseHugePages([]byte) {}
