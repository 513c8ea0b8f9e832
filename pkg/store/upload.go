package store

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"io"
	"math"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/wire"
)

// uploadWindow is how many chunks may await their acknowledgement.
const uploadWindow = 4

// uploadsStream describes an Object Store bucket as the library would, but for one setting.
func uploadsStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: "OBJ_" + uploadsBucket, Description: "The files of models",
		Subjects: []string{chunkSubject(">"), "$O." + uploadsBucket + ".M.>"},
		Discard:  jetstream.DiscardNew, AllowRollup: true, AllowDirect: true,
		// The limit is never reached. Having one halves the blocks on disk, which the server loads whole to read a chunk.
		MaxMsgsPerSubject: math.MaxInt32,
	}
}

func chunkSubject(id string) string { return "$O." + uploadsBucket + ".C." + id }

func metaSubject(name string) string {
	return "$O." + uploadsBucket + ".M." + base64.URLEncoding.EncodeToString([]byte(name))
}

// Upload stores a file as an object with a new name, which it returns. It writes the Object Store's format
// itself, because the library's Put sends without waiting, and a large file then piles up in the server's memory.
func (s *Store) Upload(ctx context.Context, file io.Reader) (name string, err error) {
	info := jetstream.ObjectInfo{Bucket: uploadsBucket, NUID: wire.NewToken()}
	info.Name, info.Opts = info.NUID, &jetstream.ObjectMetaOptions{ChunkSize: uint32(s.conn.PartSize())}
	kept, digest := s.chunks.handover.begin(), sha256.New()
	defer func() {
		if err != nil {
			kept.free()
			s.discard(info.Name, info.NUID)
		} else {
			kept.keep(info.NUID, hex.EncodeToString(digest.Sum(nil)))
		}
	}()
	if err := s.sendChunks(ctx, file, &info, digest, kept); err != nil {
		return "", err
	}
	info.Digest = jetstream.GetObjectDigestValue(digest)
	meta := nats.NewMsg(metaSubject(info.Name))
	if meta.Data, err = json.Marshal(info); err != nil {
		return "", err
	}
	return info.Name, bus.Do(ctx, func(ctx context.Context) error {
		_, err := s.conn.JetStream.PublishMsg(ctx, meta)
		return err
	})
}

// sendChunks publishes a file's contents, hashes them, and fills in its size.
func (s *Store) sendChunks(ctx context.Context, file io.Reader, info *jetstream.ObjectInfo, digest hash.Hash, kept *uploadCopy) error {
	// A chunk is hashed while it is sent and the next is read, so there are two buffers.
	buffer, other := make([]byte, info.Opts.ChunkSize), make([]byte, info.Opts.ChunkSize)
	var hashing sync.WaitGroup
	defer hashing.Wait()
	var unacknowledged []jetstream.PubAckFuture
	defer func() { // after a failure, chunks that are still on their way would outlive the clean-up
		ctx, cancel := context.WithTimeout(s.conn.Context(), bus.Patience)
		defer cancel()
		for _, sent := range unacknowledged {
			_ = acknowledged(ctx, sent, nil)
		}
	}()
	for ended := false; !ended || len(unacknowledged) > 0; {
		if ended || len(unacknowledged) == uploadWindow {
			err := acknowledged(ctx, unacknowledged[0], kept)
			if unacknowledged = unacknowledged[1:]; err != nil {
				return err
			}
			continue
		}
		chunk := kept.room(buffer)
		size, err := fill(file, chunk)
		if ended = errors.Is(err, io.EOF); err != nil && !ended {
			return err
		}
		if size == 0 {
			continue
		}
		hashing.Wait()
		buffer, other = other, buffer
		hashing.Go(func() { digest.Write(chunk[:size]) })
		err = bus.Try(ctx, func(context.Context) error {
			// The library must not send the chunk again, as by then the buffer holds the next.
			sent, err := s.conn.JetStream.PublishAsync(chunkSubject(info.NUID), chunk[:size], jetstream.WithRetryAttempts(0))
			if err == nil {
				unacknowledged = append(unacknowledged, sent)
			}
			return err
		})
		if err != nil {
			return err
		}
		kept.sent(size)
		info.Size += uint64(size)
		info.Chunks++
	}
	return nil
}

// fill is io.ReadFull, but keeps the end of a file apart from the io.ErrUnexpectedEOF of one that was cut short.
func fill(file io.Reader, chunk []byte) (size int, err error) {
	for size < len(chunk) && err == nil {
		var n int
		n, err = file.Read(chunk[size:])
		size += n
	}
	return size, err
}

func acknowledged(ctx context.Context, sent jetstream.PubAckFuture, kept *uploadCopy) error {
	err := bus.Try(ctx, func(ctx context.Context) error {
		select {
		case ack := <-sent.Ok():
			kept.stored(ack.Sequence)
			return nil
		case err := <-sent.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if errors.Is(err, jetstream.ErrAsyncPublishTimeout) || errors.Is(err, context.DeadlineExceeded) {
		return status.From(err).WithHint("a server whose disk is full leaves writes unanswered")
	}
	return err
}

// ForbidRollups stops those who may upload from erasing the bucket with a Nats-Rollup header. The Put of NATS's
// own libraries sends that header, and so stops working.
func (s *Store) ForbidRollups(ctx context.Context) error {
	config := s.chunks.stream.CachedInfo().Config
	if !config.AllowRollup {
		return nil
	}
	config.AllowRollup = false
	return bus.Do(ctx, func(ctx context.Context) error {
		_, err := s.conn.JetStream.UpdateStream(ctx, config)
		return err
	})
}

// discard removes an object, or what was written of one. What it fails to remove is only wasted space.
func (s *Store) discard(name, id string) {
	ctx, cancel := context.WithTimeout(s.conn.Context(), bus.Patience)
	defer cancel()
	_ = s.chunks.stream.Purge(ctx, jetstream.WithPurgeSubject(chunkSubject(id)))
	_ = s.chunks.stream.Purge(ctx, jetstream.WithPurgeSubject(metaSubject(name)))
}

// Discard removes an uploaded object, unless it is the copy that a blob is read from.
func (s *Store) Discard(ctx context.Context, name string) {
	info, hash, err := s.objectInfo(ctx, name)
	if err != nil {
		return
	}
	index, _, err := s.storedIndex(ctx, indexKey(hash))
	if err == nil && (index == nil || index.Object != info.NUID) {
		s.discard(name, info.NUID)
	}
}
