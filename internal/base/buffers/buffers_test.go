package buffers

import (
	"sync"
	"testing"
)

func TestEachPoolHoldsOneCapacityThatFitsItsSizes(t *testing.T) {
	capacities := map[*sync.Pool]int{}
	for base := reused; base < 1<<30; base += base / 50 {
		for _, size := range []int{base, base &^ 511, base&^511 + 1} {
			pool, capacity := class(size)
			if again, _ := class(capacity); again != pool || capacity < size || capacity > size+size/8 {
				t.Fatalf("%d bytes get a buffer of %d, or one that goes back to another pool", size, capacity)
			}
			if known, found := capacities[pool]; found && known != capacity {
				t.Fatalf("buffers of %d and %d bytes share a pool", known, capacity)
			}
			capacities[pool] = capacity
		}
	}
}
