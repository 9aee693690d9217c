package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	if os.Getenv("SERVICE_CHILD") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// A process is the service, running in a folder of its own.
type process struct {
	*testing.T
	cmd      *exec.Cmd
	logFile  string
	api, ops string
	exited   chan struct{}
}

// start runs the shipped config, with pairs of old and new text replaced, and
// waits until it is ready.
func start(t *testing.T, broker string, replace ...string) *process {
	dir := t.TempDir()
	p := &process{T: t, logFile: filepath.Join(dir, "log"), exited: make(chan struct{})}
	text := strings.NewReplacer(replace...).Replace(read(t, "ferry.yaml"))
	must(t, os.WriteFile(filepath.Join(dir, "ferry.yaml"), []byte(text), 0o600))
	log, err := os.Create(p.logFile)
	must(t, err)
	defer log.Close()
	self, err := os.Executable()
	must(t, err)

	p.cmd = exec.CommandContext(t.Context(), self, "-c", "ferry.yaml", "-api", "127.0.0.1:0", "-ops", "127.0.0.1:0")
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	p.cmd.Env = append(os.Environ(), "SERVICE_CHILD=1", "BROKER="+broker, "DEDUPE=", "FERRY_POLICY=", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // see wantExit
		close(p.exited)
	}()
	t.Cleanup(func() { <-p.exited })

	p.await("both servers", func() bool {
		for _, entry := range p.logged("listening") {
			if entry.Server == "api" {
				p.api = "http://" + entry.Address
			} else {
				p.ops = "http://" + entry.Address
			}
		}
		return p.api != "" && p.ops != ""
	})
	p.awaitPage("/readyz", "ok\n")
	return p
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

type logEntry struct{ Msg, Server, Address string }

// logged fails the test on a line that is not JSON.
func (p *process) logged(msg string) (entries []logEntry) {
	for line := range strings.Lines(read(p.T, p.logFile)) {
		if !strings.HasSuffix(line, "\n") {
			break // it is being written
		}
		var entry logEntry
		if err := json.Unmarshal([]byte(line), &entry); err != nil {
			p.Fatalf("%v:\n%s", err, read(p.T, p.logFile))
		}
		if entry.Msg == msg {
			entries = append(entries, entry)
		}
	}
	return entries
}

func (p *process) await(what string, done func() bool) {
	p.Helper()
	for giveUp := time.After(2 * time.Minute); !done(); {
		select {
		case <-p.exited:
			p.Fatalf("it exited before %s:\n%s", what, read(p.T, p.logFile))
		case <-giveUp:
			p.Fatalf("gave up waiting for %s:\n%s", what, read(p.T, p.logFile))
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (p *process) request(method, url, body string) (code int, answer string) {
	p.Helper()
	r, err := http.NewRequestWithContext(p.Context(), method, url, strings.NewReader(body))
	must(p.T, err)
	response, err := http.DefaultClient.Do(r)
	must(p.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(p.T, err)
	return response.StatusCode, string(text)
}

func (p *process) awaitPage(path, part string) {
	p.Helper()
	p.await(fmt.Sprintf("%s to show %q", path, part), func() bool {
		_, page := p.request(http.MethodGet, p.ops+path, "")
		return strings.Contains(page, part)
	})
}

func (p *process) want(method, url, body string, want int) {
	p.Helper()
	if code, answer := p.request(method, url, body); code != want {
		p.Errorf("%s %s %.60s: got %d %q, want %d", method, url, body, code, answer, want)
	}
}

func (p *process) place(id, card string) {
	p.Helper()
	p.want(http.MethodPost, p.api+"/orders", fmt.Sprintf(`{"id": %q, "customer": %[1]q, "cents": 100, "card": %q}`, id, card), http.StatusAccepted)
}

func (p *process) wantExit(code int, lastWords string) {
	p.Helper()
	select {
	case <-p.exited:
	case <-time.After(2 * time.Minute):
		p.Fatalf("it did not exit:\n%s", read(p.T, p.logFile))
	}
	if got := p.cmd.ProcessState.ExitCode(); got != code || len(p.logged(lastWords)) != 1 {
		p.Errorf("it exited with %d, want %d and %q:\n%s", got, code, lastWords, read(p.T, p.logFile))
	}
}

func TestRepeatedOrderIsBilledOnceABadOneIsRefusedAndASignalStopsCleanly(t *testing.T) {
	t.Parallel()
	p := start(t, "")
	for body, code := range map[string]int{
		`not JSON`:                                  http.StatusBadRequest,
		`{"customer": "c", "cents": 1}`:             http.StatusBadRequest,
		`{"id": "o", "cents": 1}`:                   http.StatusBadRequest,
		`{"id": "o", "customer": "c", "cents": -1}`: http.StatusBadRequest,
		strings.Repeat(" ", maxOrderBytes+1):        http.StatusRequestEntityTooLarge,
	} {
		p.want(http.MethodPost, p.api+"/orders", body, code)
	}
	p.want(http.MethodGet, p.api+"/status", "", http.StatusNotFound)
	p.place("o-1", "")
	p.place("o-1", "")
	p.place("o-2", "declined")
	for _, part := range []string{`"done": 1,`, `"duplicates": 1,`, `"dead_lettered": 1,`} {
		p.awaitPage("/status", part)
	}
	must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.wantExit(0, "stopped")
	if n := len(p.logged("billed")); n != 1 {
		t.Errorf("billed %d times", n)
	}
}

func TestProbesAnswerThroughTheDrainUntilASecondSignalEndsIt(t *testing.T) {
	t.Parallel()
	p := start(t, "", "timeout: 10s", "timeout: 10m", "drain: 15s", "drain: 10m")
	p.place("o-1", "hanging")
	p.awaitPage("/status", `"in_flight": 1,`)
	must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.awaitPage("/readyz", "draining")
	p.want(http.MethodGet, p.ops+"/readyz", "", http.StatusServiceUnavailable)
	p.want(http.MethodHead, p.ops+"/livez", "", http.StatusOK)
	p.want(http.MethodGet, p.ops+"/metrics", "", http.StatusOK)
	must(t, p.cmd.Process.Signal(os.Interrupt))
	p.wantExit(1, "exiting at once")
}
