package cpu

import (
	"crypto/sha256"
	"sync"
)

// key names a prepared value by the expression, down to the weights, that it comes from.
type key [sha256.Size]byte

// preparedValue is the result of some prepare section. It is freed when no binding holds it.
type preparedValue struct {
	memory
	key     key
	holders int
}

// preparedCache lets all the programs of a device, such as those for different batch sizes, share prepared values.
type preparedCache struct {
	mu     sync.Mutex
	values map[key]*preparedValue
}

// hold returns the value with a key, or nil.
func (c *preparedCache) hold(k key) *preparedValue {
	c.mu.Lock()
	defer c.mu.Unlock()
	value := c.values[k]
	if value != nil {
		value.holders++
	}
	return value
}

// add holds a new value. If another program was quicker, it frees the memory and holds that one's.
func (c *preparedCache) add(k key, m memory) *preparedValue {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil {
		c.values = map[key]*preparedValue{}
	}
	if c.values[k] == nil {
		c.values[k] = &preparedValue{memory: m, key: k}
	} else {
		m.free()
	}
	c.values[k].holders++
	return c.values[k]
}

func (c *preparedCache) release(values []*preparedValue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, value := range values {
		if value.holders--; value.holders == 0 && c.values[value.key] == value {
			delete(c.values, value.key)
			value.free()
		}
	}
}

func (c *preparedCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, value := range c.values {
		value.free()
	}
	c.values = nil
}
