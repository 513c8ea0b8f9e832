package tile

import (
	"os"
	"strconv"
)

func tune(name string, value int) int {
	if n, err := strconv.Atoi(os.Getenv("T_" + name)); err == nil {
		return n
	}
	return value
}

func knob(name string, value int) func() int { return func() int { return tune(name, value) } }
