package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
)

// credentials are the flags that say who this process is on the bus. They have the names that the nats command gives them.
type credentials struct {
	user, password, token, nkey, creds string
	cert, key, authority               string
	inboxPrefix                        string
	tlsFirst                           bool
}

type credentialFlag struct {
	value                 *string
	name, variable, usage string
}

func (c *credentials) flags() []credentialFlag {
	return []credentialFlag{
		{&c.user, "user", "NATS_USER", "the `NAME` of the NATS user"},
		{&c.password, "password", "NATS_PASSWORD", "the user's `PASSWORD`"},
		{&c.token, "token", "NATS_TOKEN", "a NATS `TOKEN`"},
		{&c.nkey, "nkey", "NATS_NKEY", "a `FILE` that holds an nkey's seed"},
		{&c.creds, "creds", "NATS_CREDS", "a NATS credentials `FILE`"},
		{&c.cert, "tlscert", "NATS_CERT", "the `FILE` of this process's TLS certificate"},
		{&c.key, "tlskey", "NATS_KEY", "the `FILE` of that certificate's private key"},
		{&c.authority, "tlsca", "NATS_CA", "a `FILE` of the authorities that sign the other side's certificate"},
		{&c.inboxPrefix, "inbox-prefix", "NATS_INBOX_PREFIX", "the `SUBJECT` under which replies come"},
	}
}

func (c *credentials) register(flags *pflag.FlagSet) {
	for _, f := range c.flags() {
		flags.StringVar(f.value, f.name, "", f.usage+" (or "+f.variable+")")
	}
	flags.BoolVar(&c.tlsFirst, "tlsfirst", false, "start TLS before the server's greeting")
}

func (c *credentials) readVariables() {
	for _, f := range c.flags() {
		*f.value = orVariable(*f.value, f.variable)
	}
}

// identity returns the options that log in.
func (c *credentials) identity() (options []nats.Option, err error) {
	switch {
	case c.password != "" && c.user == "":
		return nil, usagef("--password needs --user")
	case c.user != "" && c.password == "": // the nats command takes a token this way too
		options = append(options, nats.Token(c.user))
	case c.user != "":
		options = append(options, nats.UserInfo(c.user, c.password))
	}
	if c.token != "" {
		options = append(options, nats.Token(c.token))
	}
	// These errors leave out the path, in case it is the secret itself.
	if c.creds != "" {
		if _, err := os.Stat(c.creds); err != nil {
			return nil, usagef("--creds must name a credentials file that can be read")
		}
		options = append(options, nats.UserCredentials(c.creds))
	}
	if c.nkey != "" {
		option, err := nats.NkeyOptionFromSeed(c.nkey)
		if err != nil {
			return nil, usagef("--nkey must name a file that holds a user's nkey seed")
		}
		options = append(options, option)
	}
	if c.inboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(c.inboxPrefix))
	}
	return options, nil
}

// connection returns the options that join a server.
func (c *credentials) connection() ([]nats.Option, error) {
	options, err := c.identity()
	if err != nil {
		return nil, err
	}
	config, err := c.tls()
	if config != nil {
		options = append(options, nats.Secure(config))
	}
	if c.tlsFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	return options, err
}

// serverTLS returns the embedded server's side of TLS, or nil. With an authority, it demands certificates of clients.
func (c *credentials) serverTLS() (*tls.Config, error) {
	if c.authority != "" && c.cert == "" {
		return nil, usagef("the embedded server needs --tlscert and --tlskey as well as --tlsca")
	}
	config, err := c.tls()
	if config != nil && config.RootCAs != nil {
		config.ClientCAs, config.ClientAuth = config.RootCAs, tls.RequireAndVerifyClientCert
	}
	return config, err
}

func (c *credentials) tls() (*tls.Config, error) {
	if c.cert+c.key+c.authority == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.cert+c.key != "" {
		pair, err := tls.LoadX509KeyPair(c.cert, c.key)
		if err != nil {
			return nil, usagef("--tlscert and --tlskey must name the PEM files of a certificate and its key")
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if c.authority != "" {
		config.RootCAs = x509.NewCertPool()
		if text, err := os.ReadFile(c.authority); err != nil || !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, usagef("--tlsca must name a PEM file of certificates, and %s is not one", c.authority)
		}
	}
	return config, nil
}
