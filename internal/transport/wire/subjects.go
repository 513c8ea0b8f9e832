package wire

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/trestle-ml/trestle/pkg/status"
)

// Subjects, and prefixes of subjects.
const (
	// Intake takes models.
	Intake = "trestle.intake"
	// RunPrefix, then a model's name, takes a Call.
	RunPrefix = "trestle.run."
	// SignaturePrefix is RunPrefix for calls of a signature alone. A server can keep a user to it by mapping RunPrefix to it.
	// That server also maps GraphPrefix to RunPrefix, for the users who may do more.
	SignaturePrefix = "trestle.signature."
	GraphPrefix     = "trestle.graph."
	// ReleasePrefix, then the name of a temporary model, takes a Release.
	ReleasePrefix = "trestle.release."
	// RelayPrefix, then a subject of JetStream's, has a service pass a request on.
	RelayPrefix = "trestle.relay."
	// ExplainPrefix, then a model's name, takes an ExplainRequest and answers with an Explanation.
	ExplainPrefix = "trestle.explain."
	// RollbackPrefix, then a model's name, takes a Rollback and answers with a Receipt.
	RollbackPrefix = "trestle.rollback."
	// AdoptPrefix is the same for a temporary version on standby: see Model.Adopt.
	AdoptPrefix = "trestle.adopt."
	// Warm takes an executor's id, and each answers with its own.
	// With a dot and an id, it takes the Task of the version that is about to serve.
	Warm = "trestle.warm"
	// ViewPrefix, then a model's name, has as subscribers the executors of a cluster that answer from their own copy of its record.
	ViewPrefix = "trestle.view."
	// Cancel takes the reply subject of a request whose sender has given up.
	Cancel = "trestle.cancel"
	// PartsPrefix, then a token, hands out the parts of a body that is too large for one message.
	PartsPrefix = "trestle.parts."
	// ChangePrefix, then a model's name, announces each change of its Model record.
	ChangePrefix = "trestle.catalogue."
	// OwnerPrefix, then an executor's id and a model's name, takes the calls that need that executor's state.
	OwnerPrefix = "trestle.owner."
	// ChannelPrefix starts the subject of every Channel.
	ChannelPrefix = "trestle.host_compute."
	// QueuePrefix stands in for ChannelPrefix to put a message in the work queue, which then delivers it on
	// its channel's subject. No stream captures those, so requests made during a call can share them.
	QueuePrefix = "trestle.host_compute_queue."
	// InboxPrefix starts the reply subjects of clients, apart from those of the services.
	InboxPrefix = "_TRESTLE_CLIENT"
)

// Headers. They are read in any case.
const (
	// ModelHeader names a model that is sent to Intake as the bare body.
	ModelHeader = "Trestle-Model"
	// TimeoutHeader gives the milliseconds for which the sender will wait.
	TimeoutHeader = "Trestle-Timeout"
	// PulseHeader on a request asks for signs of life until the answer is ready. They are empty messages with the same header.
	PulseHeader = "Trestle-Pulse"
	// RepeatHeader marks a call that an executor may already have started. It is run only if that can do no harm;
	// otherwise the answer, an error, has the same header.
	RepeatHeader = "Trestle-Repeat"
	// StoppedHeader marks the error of a replica that was stopped while it worked, so that the asker can turn to another.
	StoppedHeader = "Trestle-Stopped"
	// PartsHeader gives the token under which the real body can be fetched, and SizeHeader its length.
	PartsHeader = "Trestle-Parts"
	SizeHeader  = "Trestle-Size"
	// PartSizeHeader promises that every part but the last has this size, so that several can be asked for at once.
	PartSizeHeader = "Trestle-Part-Size"
	// PresenceHeader, beside an id on Warm, gives an inbox on which that executor answers until it stops.
	PresenceHeader = "Trestle-Presence"
	// LoanHeader gives the token under which an executor in the sender's own process finds a call's tensors.
	LoanHeader = "Trestle-Loan"
)

// The services, which are also the listeners of channels.
const (
	Importer  = "importer"
	Clusterer = "clusterer"
	Lowerer   = "lowerer"
	Executor  = "executor"
	// Host is the listener for the host work of running programs.
	Host = "host"
)

// Channel is the way of one fragment of one job to a listener.
type Channel struct {
	Listener string
	Job      string
	Number   int
}

func (c Channel) subject(prefix, listener, end string) string {
	return prefix + listener + "." + c.Job + ".host_compute_channel_" + strconv.Itoa(c.Number) + end
}

// Args returns the subject on which the listener gets its work.
func (c Channel) Args() string { return c.subject(ChannelPrefix, c.Listener, "_args") }

// Queue returns the subject that puts a message for Args in the work queue.
func (c Channel) Queue() string { return c.subject(QueuePrefix, c.Listener, "_args") }

// Retvals returns the subject of the answer. Only executors ask, and both halves of a host exchange stay under Host.
func (c Channel) Retvals() string {
	asker := Executor
	if c.Listener == Host {
		asker = Host
	} else if strings.HasPrefix(c.Listener, Host+".") {
		asker = Host + "." + Executor // a worker's answer, which no worker or host executor then has to skip
	}
	return c.subject(ChannelPrefix, asker, "_retvals")
}

// Channels returns the wildcard for all of a listener's channels.
func Channels(listener string) string { return ChannelPrefix + listener + ".*.*" }

// NewToken returns a subject token that nobody else has or can guess.
func NewToken() string { return strings.ToLower(rand.Text()) }

// IsToken reports whether text from outside can stand as one token of a subject.
func IsToken(text string) bool { return text != "" && len(text) <= 64 && Escape(text) == text }

// TemporaryPrefix starts the name of a model that is loaded for just one command.
const TemporaryPrefix = "temporary-"

// maxNameBytes keeps an escaped name well inside the server's 4 kB control line.
const maxNameBytes = 255

// CheckName returns an error unless a model can have this name.
func CheckName(name string) error {
	switch {
	case name == "":
		return status.Invalidf("a model's name cannot be empty")
	case len(name) > maxNameBytes:
		return status.Invalidf("a model's name can take %d bytes, and this one takes %d", maxNameBytes, len(name))
	case !utf8.ValidString(name):
		return status.Invalidf("a model's name must be UTF-8, and %q is not", name)
	}
	return nil
}

// Escape makes any name safe as one token of a subject or a key. Letters, digits, '-' and '_' stay,
// and every other byte becomes '=' and two hexadecimal digits.
func Escape(name string) string {
	if !strings.ContainsFunc(name, needsEscape) {
		return name
	}
	var token strings.Builder
	for _, b := range []byte(name) {
		if !needsEscape(rune(b)) {
			token.WriteByte(b)
		} else {
			fmt.Fprintf(&token, "=%02X", b)
		}
	}
	return token.String()
}

func needsEscape(r rune) bool {
	return r != '-' && r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
}

// Unescape undoes Escape. It keeps whatever is not an escape, so "trestle.run.a.b" reaches the model "a.b".
func Unescape(token string) string {
	if !strings.Contains(token, "=") {
		return token
	}
	var name []byte
	for i := 0; i < len(token); i++ {
		if token[i] == '=' && i+2 < len(token) {
			if decoded, err := hex.DecodeString(token[i+1 : i+3]); err == nil {
				name = append(name, decoded...)
				i += 2
				continue
			}
		}
		name = append(name, token[i])
	}
	return string(name)
}

// PulsesAndParts is the value of PulseHeader by which an asker also says that it would rather fetch a large answer in parts.
const PulsesAndParts = "2"
