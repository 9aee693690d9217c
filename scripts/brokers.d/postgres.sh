# shellcheck shell=bash disable=SC2154
# PostgreSQL: Debian's if the machine has it, or else conda-forge's.
#
# It refuses to run as root, so root runs it as nobody, who can seldom enter
# root's cache. Then the programs go under /var/cache and the data under
# /var/tmp, behind the link postgres/data.

postgres_version=18.6
postgres_data=$instance/postgres
postgres_port=$((base + 17))
postgres_home=$cache/postgresql-$postgres_version
postgres_as=(env)
if ((EUID == 0)); then
	postgres_home=/var/cache/ferry/postgresql-$postgres_version
	postgres_as=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi
for postgres_found in /usr/lib/postgresql/1[4-9]/bin/initdb; do
	if [[ -x $postgres_found ]]; then postgres_home=${postgres_found%/bin/initdb}; fi
done

postgres_install() {
	need "${postgres_as[0]}"
	if [[ $postgres_home == /usr/lib/* ]]; then return; fi
	from_conda "$postgres_home" "postgresql=$postgres_version"
}

postgres_configure() (
	local dir=$postgres_data/data
	if ((EUID == 0)); then
		dir=$(mktemp -d /var/tmp/ferry-postgres.XXXXXX)
		ln -s "$dir" "$postgres_data/data"
	fi
	mkdir -p "$dir"
	echo ferry-secret >"$dir/password"
	if ((EUID == 0)); then chown -R nobody "$dir"; fi
	cd /
	# Tests connect thousands of times, and SCRAM is slow by design.
	quietly "${postgres_as[@]}" "$postgres_home/bin/initdb" -D "$dir/cluster" -U ferry --pwfile "$dir/password" \
		--auth md5 --encoding UTF8 --no-locale --no-sync
	quietly "${postgres_as[@]}" "$postgres_home/bin/postgres" --single -D "$dir/cluster" postgres <<<'CREATE DATABASE ferry'
)

postgres_start() {
	local cluster
	cluster=$(realpath "$postgres_data/data")/cluster
	# After kill -9 the old lock file may name a zombie, which looks alive.
	running postgres/postgres || rm -f "$cluster/postmaster.pid"
	# The default, POSIX shared memory, would be left behind by kill -9.
	spawn postgres/postgres "$postgres_port" "${postgres_as[@]}" "$postgres_home/bin/postgres" -D "$cluster" \
		-h 127.0.0.1 -p "$postgres_port" -k '' -c max_connections=300 -c dynamic_shared_memory_type=mmap
	await postgres/postgres logged postgres/postgres 'ready to accept connections'
}

# TERM would wait for every client to leave.
postgres_stop() { end postgres/postgres "$1" INT; }

# Only a graceful end gives back the System V memory segment.
postgres_remove() {
	local dir
	postgres_stop stop
	dir=$(readlink "$postgres_data/data") || return 0
	if [[ $dir == /var/tmp/ferry-postgres.?????? ]]; then rm -rf "$dir"; fi
}

postgres_status() { if running postgres/postgres; then echo postgres; fi; }

postgres_env() {
	running postgres/postgres || return 0
	emit FERRY_TEST_POSTGRES "postgres://ferry:ferry-secret@127.0.0.1:$postgres_port/ferry?sslmode=disable"
}
