package store

import (
	"context"
	"errors"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/internal/codec"
	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/wire"
)

// Headers of the first message of a stored value, with wire.SizeHeader.
const (
	formatHeader = "Trestle-Format"
	hashHeader   = "Trestle-Sha256"
)

// shelf is a stream that maps keys to values of any size. A value's first part is the message under its
// key, and is written last; the others go by the value's hash and their offset. So a small value costs one
// round trip, a half-written one is invisible, and writers of equal values cannot disturb each other or a
// reader. The Object Store has none of those properties.
type shelf struct {
	conn   *bus.Conn
	stream jetstream.Stream
	prefix string
}

func shelfStream(name, prefix, description string, maxBytes int64) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: name, Description: description, Subjects: []string{prefix + ">"},
		MaxMsgsPerSubject: 1, MaxBytes: maxBytes, Discard: jetstream.DiscardOld, AllowDirect: true,
	}
}

func (s shelf) partSubject(hash string, offset int) string {
	return s.prefix + hash + "." + strconv.Itoa(offset)
}

// put stores a value, whose hash the caller has. With onlyNew, it leaves a value that the key already has.
func (s shelf) put(ctx context.Context, key, hash string, value []byte, onlyNew bool) error {
	size := s.conn.PartSize()
	for offset := size; offset < len(value); offset += size {
		if err := s.publish(ctx, &nats.Msg{Subject: s.partSubject(hash, offset), Data: value[offset:min(offset+size, len(value))]}); err != nil {
			return err
		}
	}
	first := &nats.Msg{Subject: s.prefix + key, Data: value[:min(size, len(value))], Header: nats.Header{
		formatHeader: {strconv.Itoa(wire.Format)}, hashHeader: {hash}, wire.SizeHeader: {strconv.Itoa(len(value))},
	}}
	if onlyNew {
		first.Header.Set(jetstream.ExpectedLastSubjSeqHeader, "0")
	}
	return s.publish(ctx, first)
}

func (s shelf) publish(ctx context.Context, message *nats.Msg) error {
	return bus.Do(ctx, func(ctx context.Context) error {
		if _, err := s.conn.JetStream.PublishMsg(ctx, message); !isConflict(err) {
			return err
		}
		return nil
	})
}

// isConflict reports whether a write failed because someone else had written first.
func isConflict(err error) bool {
	return errors.Is(err, jetstream.ErrKeyExists) || errors.Is(err, jetstream.ErrKeyRevisionMismatch)
}

// get returns a value. One that is missing, incomplete or damaged is DataLoss.
func (s shelf) get(ctx context.Context, key string) ([]byte, error) {
	if !wire.IsToken(key) {
		return nil, status.Invalidf("%q is not the key of an artefact", key)
	}
	first, err := s.message(ctx, s.prefix+key)
	if err != nil {
		return nil, err
	}
	format, _ := strconv.Atoi(first.Header.Get(formatHeader))
	if err := wire.CheckFormat("the stored artefact "+key, format); err != nil {
		return nil, err
	}
	hash, value := first.Header.Get(hashHeader), first.Data
	size, _ := strconv.Atoi(first.Header.Get(wire.SizeHeader))
	for len(value) < size && wire.IsToken(hash) {
		part, err := s.message(ctx, s.partSubject(hash, len(value)))
		if err != nil {
			return nil, err
		}
		if len(part.Data) == 0 {
			break
		}
		value = append(value, part.Data...)
	}
	if codec.Hash(value) != hash {
		return nil, status.Errorf(status.DataLoss, "the stored artefact %s is damaged", key).WithHint("load the model again")
	}
	return value, nil
}

func (s shelf) message(ctx context.Context, subject string) (message *jetstream.RawStreamMsg, err error) {
	err = bus.Do(ctx, func(ctx context.Context) error {
		message, err = s.stream.GetLastMsgForSubject(ctx, subject)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return status.Errorf(status.DataLoss, "the store has no %s", subject).WithHint("load the model again")
		}
		return err
	})
	return message, err
}

// Put stores an artefact, and returns its content hash, which is its key.
func (s *Store) Put(ctx context.Context, artefact []byte) (string, error) {
	key := codec.Hash(artefact)
	return key, s.artefacts.put(ctx, key, key, artefact, false)
}

// Get returns the artefact with a key.
func (s *Store) Get(ctx context.Context, key string) ([]byte, error) {
	return s.artefacts.get(ctx, key)
}

// Save encodes a value and stores it as an artefact.
func (s *Store) Save(ctx context.Context, value any) (key string, err error) {
	artefact, err := codec.Marshal(value)
	if err != nil {
		return "", err
	}
	return s.Put(ctx, artefact)
}

// Load decodes the artefact with a key.
func Load[T any](ctx context.Context, s *Store, key string) (*T, error) {
	artefact, err := s.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	value := new(T)
	return value, codec.Unmarshal(artefact, value)
}
