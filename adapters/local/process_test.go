//go:build unix

package local

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
)

const pathVariable, roleVariable = "FERRY_LOCAL_TEST_PATH", "FERRY_LOCAL_TEST_ROLE"

type child struct {
	*exec.Cmd
	t     *testing.T
	lines *bufio.Scanner
}

// spawn runs the calling test again in another process, where role returns name.
func spawn(t *testing.T, name, path string) child {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), roleVariable+"="+name, pathVariable+"="+path)
	out, err := cmd.StdoutPipe()
	check(t, err)
	_, err = cmd.StdinPipe() // it ends if this process dies
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return child{cmd, t, bufio.NewScanner(out)}
}

func role() (name, path string) { return os.Getenv(roleVariable), os.Getenv(pathVariable) }

func (c child) says(line string) {
	c.t.Helper()
	if c.lines.Scan(); c.lines.Text() != line {
		first := c.lines.Text()
		c.lines.Scan()
		c.t.Fatalf("the other process said %q %q, want %q", first, c.lines.Text(), line)
	}
}

func TestAKilledProcessGivesBackItsMessagesInOrder(t *testing.T) {
	t.Parallel()
	if name, path := role(); name != "" {
		b := open(t, billing(path))
		send(t, b, orders("a1", "a2", "a3"))
		s := subscribe(t, b)
		ack(t, s, expect(t, s, "a1")...)
		expect(t, s, "a2")
		fmt.Println("holding")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	path := newPath(t)
	victim := spawn(t, "victim", path)
	victim.says("holding")
	b := open(t, billing(path))
	s := subscribe(t, b)
	send(t, b, orders("b1"))
	expect(t, s, "b1")
	check(t, victim.Process.Kill())
	ack(t, s, expect(t, s, "a2")...)
	expect(t, s, "a3")
}

func TestAProcessPausedPastItsLeaseLosesIt(t *testing.T) {
	t.Parallel()
	if name, path := role(); name != "" {
		b := open(t, billing(path))
		b.timing = brisk
		s := subscribe(t, b)
		fmt.Println("waiting")
		held := expect(t, s, "a1")[0]
		fmt.Println("holding")
		await(t, "the loss", held.Receipt.Lease.Lost)
		ack(t, s, held)
		check(t, s.Close(t.Context()))
		return
	}
	path := newPath(t)
	sleeper := spawn(t, "sleeper", path)
	sleeper.says("waiting")
	b, o := open(t, billing(path)), inspect(t, path)
	send(t, b, orders("a1", "a2"))
	sleeper.says("holding")

	o.exec(`BEGIN IMMEDIATE`) // so that it does not stop with the lock in hand
	check(t, sleeper.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(sleeper.Process.Pid, nil, syscall.WUNTRACED, nil)
	check(t, err)
	o.exec(`ROLLBACK`)
	s := subscribe(t, b)
	expect(t, s, "a1")
	check(t, sleeper.Process.Signal(syscall.SIGCONT))
	sleeper.says("PASS")

	check(t, s.Close(t.Context()))
	expect(t, subscribe(t, b), "a1")
}

func TestProcessesMayMakeAndFillOneFileAtOnce(t *testing.T) {
	t.Parallel()
	const each = 40
	if name, path := role(); name != "" {
		b := open(t, billing(path))
		for i := range each {
			send(t, b, orders(name+strconv.Itoa(i)))
		}
		return
	}
	path := newPath(t)
	for _, c := range []child{spawn(t, "a", path), spawn(t, "b", path), spawn(t, "c", path)} {
		c.says("PASS")
	}
	if n := inspect(t, path).count("ferry_entries"); n != 3*each {
		t.Errorf("the file holds %d messages, want %d", n, 3*each)
	}
}
