package stack

import (
	"crypto/tls"
	"net"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/trestle-ml/trestle/pkg/status"
)

// Access says who may join the embedded server. It also demands the password, token or nkey in Config.NATS,
// unless ConfigFile says whom to admit.
type Access struct {
	// ConfigFile is a NATS server's configuration, such as users and their permissions.
	ConfigFile string
	// TLS encrypts the connections of other processes. Demanding their certificates counts as authentication.
	TLS *tls.Config
	// AllowAnonymous lets the server listen beyond loopback without authentication.
	AllowAnonymous bool
}

// serverOptions returns the embedded server's options, as far as they concern access.
func (a *Access) serverOptions(credentials []nats.Option) (*server.Options, error) {
	options := new(server.Options)
	if a.ConfigFile != "" {
		if err := options.ProcessConfigFile(a.ConfigFile); err != nil {
			return nil, status.Invalidf("cannot read the bus's configuration: %w", err)
		}
	}
	if a.TLS != nil {
		options.TLSConfig, options.TLSVerify = a.TLS, a.TLS.ClientAuth == tls.RequireAndVerifyClientCert
	}
	if hasUsers(options) {
		return options, nil
	}
	var given nats.Options
	for _, option := range credentials {
		if err := option(&given); err != nil {
			return nil, status.Invalidf("cannot read the credentials: %w", err)
		}
	}
	switch {
	case given.UserJWT != nil:
		return nil, status.Invalidf("the embedded server can check a credentials file only if its configuration names an operator")
	case given.Nkey != "":
		options.Nkeys = []*server.NkeyUser{{Nkey: given.Nkey}}
	case given.User != "" && given.Password == "":
		return nil, status.Invalidf("the embedded server's user needs a password")
	default:
		options.Username, options.Password, options.Authorization = given.User, given.Password, given.Token
	}
	return options, nil
}

func hasUsers(o *server.Options) bool {
	return o.Username != "" || o.Authorization != "" || len(o.Users)+len(o.Nkeys)+len(o.TrustedOperators) > 0
}

// checkExposure refuses a server that anyone on the network could use.
func (a *Access) checkExposure(o *server.Options) error {
	private := o.DontListen || o.Host == "localhost" || net.ParseIP(o.Host).IsLoopback()
	if private || a.AllowAnonymous || o.TLSVerify || hasUsers(o) && o.NoAuthUser == "" {
		return nil
	}
	return status.Invalidf("the bus will not listen on %q, beyond loopback, without authentication", o.Host).
		WithHint("give it a token, a user and password or an nkey, or choose --allow-anonymous")
}

// inProcess returns the options of a connection to the embedded server, given the credentials.
func inProcess(embedded *embeddedServer, credentials []nats.Option) []nats.Option {
	return append(slices.Clone(credentials), nats.InProcessServer(embedded),
		// A write to the pipe is only a copy, so it needs no deadline and gains nothing from waiting for others.
		nats.FlusherTimeout(0), nats.WriteBufferSize(1))
}
