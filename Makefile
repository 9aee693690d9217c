.PHONY: test lint chaos measure fuzz

LINT_VERSION := v2.15.0
LINT := $(or $(FERRY_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ferry)/bin/golangci-lint

# Every test, with the race detector, against servers that it starts and stops.
test:
	@scripts/test

lint:
	@$(LINT) version 2>/dev/null | grep -qF $(LINT_VERSION:v%=%) || \
		GOBIN=$(dir $(LINT)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	$(LINT) run ./...

# The long chaos run. CHAOS holds its flags: see docs/chaos.md.
chaos:
	go run ./internal/chaos/cmd $(CHAOS)

# The figures in docs/measurements.md. Nothing else should be running.
measure:
	@scripts/test -timeout 30m -v -run TestMeasure ./internal/e2e -measure

# Every fuzz target in turn.
FUZZTIME ?= 30s
fuzz:
	@set -e; for file in $$(grep -rl --include='*_test.go' '^func Fuzz' .); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9]*\).*/\1/p' $$file); do \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) $$(dirname $$file); \
		done; \
	done
