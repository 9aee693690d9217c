package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/ferry/ferry/bench/internal/harness"
)

var (
	//go:embed parallel/Parallel.java
	parallelSource []byte
	//go:embed parallel/pom.xml
	parallelPOM []byte
)

// parallelConsumer is Confluent's Parallel Consumer, for a Kafka case with [slowWork].
func parallelConsumer() harness.Contestant {
	return harness.Contestant{
		Name: "parallel-consumer", Messages: 150_000, Command: parallelCommand,
		Settings: "0.5.3.3, key ordering, 1,000 threads, buffer 20,000, max.poll.records 5,000, parallel GC; after a pass that warms the JVM up",
	}
}

func parallelCommand(ctx context.Context, job *harness.Job) (*exec.Cmd, error) {
	home, err := installParallel(ctx)
	if err != nil {
		return nil, err
	}
	source := filepath.Join(home, "Parallel.java")
	if err := os.WriteFile(source, parallelSource, 0o644); err != nil {
		return nil, err
	}
	warmUp := job.Name + "-warm"
	job.Defer(func(context.Context) error { return removeFromKafka(warmUp) })
	return exec.CommandContext(ctx, "java", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", filepath.Join(home, "lib", "*"), source,
		strings.Join(kafkaAddrs(), ","), job.Topic, strconv.Itoa(job.Messages),
		strconv.Itoa(slowConcurrency), fmt.Sprint(slowHandler.Milliseconds()), warmUp, job.Name), nil
}

// installParallel returns a folder in the cache of scripts/brokers, with the jars in lib.
func installParallel(ctx context.Context) (string, error) {
	// Running a source file takes the compiler, which a bare runtime lacks.
	for _, tool := range []string{"java", "javac", "mvn"} {
		if _, err := exec.LookPath(tool); err != nil {
			return "", fmt.Errorf("%w: %s is missing: install JDK 17 or later, and Maven", harness.ErrSkip, tool)
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	version := sha256.Sum256(parallelPOM)
	home := filepath.Join(cmp.Or(os.Getenv("FERRY_CACHE"), filepath.Join(cache, "ferry")), fmt.Sprintf("parallel-consumer-%x", version[:4]))
	pom, installed := filepath.Join(home, "pom.xml"), filepath.Join(home, ".installed")
	if _, err := os.Stat(installed); err == nil {
		return home, nil
	}
	if err := os.MkdirAll(home, 0o755); err != nil {
		return "", err
	}
	if err := os.WriteFile(pom, parallelPOM, 0o644); err != nil {
		return "", err
	}
	output, err := exec.CommandContext(ctx, "mvn", "-B", "-q", "-f", pom, "-DincludeScope=runtime", "-DoutputDirectory=lib",
		"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("fetching the jars of %s: %w: %s", pom, err, output)
	}
	return home, os.WriteFile(installed, nil, 0o644)
}
