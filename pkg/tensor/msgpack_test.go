package tensor

import (
	"bytes"
	"math/rand"
	"slices"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

func TestStringsOfAnyLengthsTravelAsAnArrayOfBytes(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 100 {
		texts, plain := make(binaries, random.Intn(900)), [][]byte{}
		for i := range texts {
			longest := []int{3, 3, 3, 20, 20, 20, 20, 300, 300, 2 * stringBlock}[random.Intn(10)]
			texts[i] = strings.Repeat(string(rune('a'+i%26)), random.Intn(longest))
			plain = append(plain, append([]byte{}, texts[i]...))
		}
		// What follows the array looks like more of it.
		encoded, err := msgpack.Marshal([]any{texts, []byte("after"), 1})
		if want, _ := msgpack.Marshal([]any{plain, []byte("after"), 1}); err != nil || !bytes.Equal(encoded, want) {
			t.Fatalf("%d strings are not encoded as the library would: %v", len(texts), err)
		}
		var got binaries
		var after []byte
		if err := msgpack.Unmarshal(encoded, &[]any{&got, &after, new(int)}); err != nil || !slices.Equal(got, texts) || string(after) != "after" {
			t.Fatalf("%d strings came back as %d, before %q: %v", len(texts), len(got), after, err)
		}
		if err := msgpack.Unmarshal(encoded[1:len(encoded)-9], &got); err == nil {
			t.Fatalf("%d strings that were cut short gave no error", len(texts))
		}
	}
}
