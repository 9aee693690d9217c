# shellcheck shell=bash disable=SC2154
# RabbitMQ, with an epmd of its own so that no other Erlang node is involved.

rabbitmq_version=4.2.5
rabbitmq_home=$cache/rabbitmq-$rabbitmq_version
rabbitmq_data=$instance/rabbitmq
rabbitmq_port=$((base + 13))
rabbitmq_tls_port=$((base + 14))
rabbitmq_dist_port=$((base + 15))
rabbitmq_epmd_port=$((base + 16))

# ERL_AFLAGS reaches every VM, rabbitmqctl's and the short-lived ones too.
# RUNNING_UNDER_SYSTEMD makes the start script exec, so the pid is the VM's.
rabbitmq_run=(env -i "PATH=$rabbitmq_home/bin:/usr/bin:/bin" "HOME=$rabbitmq_data" LANG=C.UTF-8
	ERL_EPMD_ADDRESS=127.0.0.1 "ERL_EPMD_PORT=$rabbitmq_epmd_port"
	"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
	"ERL_CRASH_DUMP=$rabbitmq_data/erl_crash.dump" RUNNING_UNDER_SYSTEMD=true
	"RABBITMQ_NODENAME=ferry$base@localhost" "RABBITMQ_DIST_PORT=$rabbitmq_dist_port"
	"RABBITMQ_CONFIG_FILE=$rabbitmq_data/rabbitmq.conf" "RABBITMQ_CONF_ENV_FILE=$rabbitmq_data/rabbitmq-env.conf"
	"RABBITMQ_ENABLED_PLUGINS_FILE=$rabbitmq_data/enabled_plugins"
	"RABBITMQ_MNESIA_BASE=$rabbitmq_data/data" "RABBITMQ_LOG_BASE=$rabbitmq_data" RABBITMQ_LOGS=-
	"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none")

rabbitmq_install() { from_conda "$rabbitmq_home" "rabbitmq-server=$rabbitmq_version"; }

rabbitmq_configure() {
	certs_make
	echo '[].' >"$rabbitmq_data/enabled_plugins"
	cat >"$rabbitmq_data/rabbitmq.conf" <<CONFIG
listeners.tcp.1 = 127.0.0.1:$rabbitmq_port
listeners.ssl.1 = 127.0.0.1:$rabbitmq_tls_port
distribution.listener.interface = 127.0.0.1
ssl_options.cacertfile = $certs/ca.pem
ssl_options.certfile = $certs/server.pem
ssl_options.keyfile = $certs/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
default_user = ferry
default_pass = ferry-secret
raft.wal_max_size_bytes = 67108864
CONFIG
}

rabbitmq_start() {
	spawn rabbitmq/epmd "$rabbitmq_epmd_port" "${rabbitmq_run[@]}" epmd
	await rabbitmq/epmd listening "$rabbitmq_epmd_port"
	spawn rabbitmq/rabbitmq "$rabbitmq_port" "${rabbitmq_run[@]}" "$rabbitmq_home/lib/rabbitmq/sbin/rabbitmq-server"
	await rabbitmq/rabbitmq logged rabbitmq/rabbitmq 'Server startup complete'
	await rabbitmq/rabbitmq rabbitmq_shakes_hands
}

# Erlang loads its TLS code during the first handshake, which on a starved machine
# can outlast a client's patience. The certificate has it load what checks one too.
rabbitmq_shakes_hands() {
	timeout 60 openssl s_client -connect "127.0.0.1:$rabbitmq_tls_port" -verify_return_error \
		-CAfile "$certs/ca.pem" -cert "$certs/client.pem" -key "$certs/client.key" </dev/null &>/dev/null
}

rabbitmq_stop() {
	end rabbitmq/rabbitmq "$1"
	end rabbitmq/epmd kill
}

rabbitmq_ctl() {
	running rabbitmq/rabbitmq || die "rabbitmq is not running"
	"${rabbitmq_run[@]}" "$rabbitmq_home/lib/rabbitmq/sbin/rabbitmqctl" "$@"
}

rabbitmq_status() { if running rabbitmq/rabbitmq; then echo rabbitmq; fi; }

rabbitmq_env() {
	running rabbitmq/rabbitmq || return 0
	emit FERRY_TEST_RABBITMQ "amqp://ferry:ferry-secret@127.0.0.1:$rabbitmq_port/"
	emit FERRY_TEST_RABBITMQ_TLS "amqps://ferry:ferry-secret@127.0.0.1:$rabbitmq_tls_port/"
}
