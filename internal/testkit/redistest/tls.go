package redistest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// StartTLS runs a server with a certificate of its own, and returns the options of a
// client that trusts it.
func StartTLS(tb testing.TB, settings ...string) (*Server, *redis.Options) {
	tb.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(tb, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(tb, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(tb, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	file := filepath.Join(tb.TempDir(), "server.pem")
	must(tb, os.WriteFile(file, both, 0o600))

	s := listen(tb, "--tls-port", append([]string{
		"--port", "0", "--tls-cert-file", file, "--tls-key-file", file, "--tls-ca-cert-file", file, "--tls-auth-clients", "no",
	}, settings...))
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(both)
	return s, &redis.Options{Addr: s.Addr, TLSConfig: &tls.Config{RootCAs: trusted}}
}

// StartTLSCluster is [StartTLS] for a Cluster of one node.
func StartTLSCluster(tb testing.TB) (*Server, *redis.ClusterOptions) {
	tb.Helper()
	s, options := StartTLS(tb, "--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-announce-ip", "127.0.0.1")
	s.Do("CLUSTER", "ADDSLOTSRANGE", 0, slots-1)
	s.awaitReply("cluster_state:ok", "CLUSTER", "INFO")
	return s, &redis.ClusterOptions{Addrs: []string{s.Addr}, TLSConfig: options.TLSConfig}
}
