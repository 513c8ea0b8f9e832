package bus

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/trestle-ml/trestle/internal/transport/wire"
)

// surveyTime is how long a replica has to speak up before it is asked by itself.
const surveyTime = 50 * time.Millisecond

// Roster finds the replicas that have enrolled on a subject. NATS cannot list subscribers, and silence does not tell a slow
// replica from an absent one. So each greets the others when it joins, with an inbox that has a subscriber until it stops.
type Roster struct {
	conn               *Conn
	subject, inbox, id string
	// settled ends once another replica has been heard, or the server has said that there is none.
	settled context.Context
	settle  context.CancelFunc

	mu     sync.Mutex
	others map[string]member
}

type member struct {
	presence string
	// greetings is how often it has been heard from.
	greetings int
}

// Enrol puts a replica on a subject's roster, until Drain or Close.
func (c *Conn) Enrol(subject, id string) (*Roster, error) {
	r := &Roster{conn: c, subject: subject, inbox: c.newSharedInbox(), id: id, others: map[string]member{}}
	r.settled, r.settle = context.WithTimeout(c.alive, Patience)
	if err := r.listen(r.inbox); err != nil {
		return nil, err
	}
	r.greetAll() // before this replica listens on the subject, so that the server can tell if nobody does
	if err := r.listen(subject); err != nil {
		return nil, err
	}
	r.greetAll() // for any that has joined in between
	c.OnReconnect(r.greetAll)
	return r, nil
}

func (r *Roster) listen(subject string) error {
	greetings, err := r.conn.NATS.Subscribe(subject, r.hear)
	if err == nil {
		r.conn.onStop(func() { _ = greetings.Unsubscribe() })
	}
	return translate(err)
}

func (r *Roster) greetAll() { r.greet(r.subject, r.inbox) }

// greet fails only without the bus, and is repeated when that is back.
func (r *Roster) greet(subject, reply string) {
	_ = r.conn.NATS.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Header: nats.Header{wire.PresenceHeader: {r.inbox}}, Data: []byte(r.id)})
}

// hear notes who sent a greeting, and returns it if that is asked for.
func (r *Roster) hear(greeting *nats.Msg) {
	id := string(greeting.Data)
	if id == r.id {
		return
	}
	defer r.settle()
	if wire.IsToken(id) {
		r.mu.Lock()
		r.others[id] = member{greeting.Header.Get(wire.PresenceHeader), r.others[id].greetings + 1}
		r.mu.Unlock()
	}
	if mayAnswer(greeting) {
		r.greet(greeting.Reply, "")
	}
}

func (r *Roster) known() map[string]member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.others)
}

// Others returns the ids of the other replicas. It leaves out one that is silent for Patience.
func (r *Roster) Others(ctx context.Context) []string {
	<-r.settled.Done()
	before := r.known()
	r.greetAll()
	_ = r.conn.Ping(ctx) // without the bus, none will answer
	time.Sleep(surveyTime)

	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	known := r.known()
	ids := slices.Sorted(maps.Keys(known))
	var asking sync.WaitGroup
	for i, id := range ids {
		asking.Go(func() {
			if known[id] == before[id] && !r.answers(ctx, id, known[id].presence) {
				ids[i] = ""
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" })
}

// answers asks after one replica, and forgets it if it has gone.
func (r *Roster) answers(ctx context.Context, id, presence string) bool {
	err := nats.ErrNoResponders
	if IsPresence(presence) {
		_, err = r.conn.askOnce(ctx, presence, nil)
	}
	if errors.Is(err, nats.ErrNoResponders) {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.others, id)
	}
	return err == nil
}
