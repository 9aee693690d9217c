// Package endpoint parses the URLs of brokers and stores. Unlike net/url it
// takes host lists and relative paths, and never repeats its input in an error.
package endpoint

import (
	"errors"
	"net/url"
	"strings"
)

// An Endpoint is a parsed URL.
type Endpoint struct {
	Scheme         string // lower case
	User, Password string
	Hosts          []string // each as written, with its port if it has one
	Path           string   // after the slash that ends the hosts; for a file, all of it
	Query          url.Values
}

// Parse reads scheme://[user[:password]@]host[,host…][/path][?query], or
// scheme://file for the local and sqlite schemes.
func Parse(raw string) (Endpoint, error) {
	scheme, rest, ok := strings.Cut(strings.TrimSpace(raw), "://")
	if !ok || scheme == "" || strings.ContainsAny(scheme, ":@/ =") {
		return Endpoint{}, errors.New("not a URL: begin it with a scheme and ://")
	}
	e := Endpoint{Scheme: strings.ToLower(scheme)}
	if e.Scheme == "local" || e.Scheme == "sqlite" {
		e.Path = rest
		return e, nil
	}

	rest, query, _ := strings.Cut(rest, "?")
	if strings.Contains(query, "@") {
		// The ? may be inside a password, and half of that would pass for the host.
		return Endpoint{}, errEscape
	}
	var err error
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		user, password, _ := strings.Cut(rest[:at], ":")
		rest = rest[at+1:]
		if e.User, err = url.PathUnescape(user); err != nil {
			return Endpoint{}, errEscape
		}
		if e.Password, err = url.PathUnescape(password); err != nil {
			return Endpoint{}, errEscape
		}
	}

	hosts, path, _ := strings.Cut(rest, "/")
	for host := range strings.SplitSeq(hosts, ",") {
		if host = strings.TrimSpace(host); host != "" {
			e.Hosts = append(e.Hosts, host)
		}
	}
	if e.Path, err = url.PathUnescape(path); err != nil {
		return Endpoint{}, errEscape
	}
	if e.Query, err = url.ParseQuery(query); err != nil {
		return Endpoint{}, errEscape
	}
	return e, nil
}

var errEscape = errors.New("the URL has a reserved character: write % as %25, ? as %3F and @ as %40")

// String names the endpoint for a log or an error, without credentials or query.
func (e Endpoint) String() string {
	s := e.Scheme + "://" + strings.Join(e.Hosts, ",")
	if len(e.Hosts) > 0 && e.Path != "" {
		s += "/"
	}
	return s + e.Path
}
