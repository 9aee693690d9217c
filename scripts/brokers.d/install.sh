# shellcheck shell=bash disable=SC2154,SC2034
# Fetching programs into the cache, which all instances share.

# need TOOL... names every missing tool, with the way to get it.
need() {
	local tool how missing=0
	for tool; do
		if command -v "$tool" >/dev/null; then continue; fi
		case $tool in
		java) how="install Java 17 or later (Debian: apt-get install default-jre-headless)" ;;
		mvn) how="install Maven (Debian: apt-get install maven)" ;;
		micromamba) how="install conda-forge's micromamba package, as the Mamba manual describes, and put it on PATH" ;;
		go) how="install the Go version that go.mod names" ;;
		setsid | flock | setpriv) how="install util-linux (Debian: apt-get install util-linux)" ;;
		pgrep) how="install procps (Debian: apt-get install procps)" ;;
		*) how="install it (Debian: apt-get install $tool)" ;;
		esac
		say "$tool is missing: $how"
		missing=1
	done
	return "$missing"
}

installed() { [[ -e $1/.installed ]]; }

# from_maven DIR GROUP:ARTIFACT:VERSION... puts the jars and all that they
# depend on in DIR/lib.
from_maven() {
	if installed "$1"; then need java; else need java mvn && locked maven fetch_jars "$@"; fi
}

fetch_jars() {
	local dir=$1 coordinate group artifact version
	if installed "$dir"; then return; fi
	say "installing ${dir##*/}"
	rm -rf "$dir" && mkdir -p "$dir"
	{
		echo '<project><modelVersion>4.0.0</modelVersion>'
		echo '<groupId>ferry</groupId><artifactId>server</artifactId><version>0</version><dependencies>'
		for coordinate in "${@:2}"; do
			IFS=: read -r group artifact version <<<"$coordinate"
			echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
		done
		echo '</dependencies></project>'
	} >"$dir/pom.xml"
	quietly mvn -B -q -f "$dir/pom.xml" -DincludeScope=runtime -DoutputDirectory=lib \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
	touch "$dir/.installed"
}

# from_conda DIR SPEC... makes DIR an environment that holds the packages.
from_conda() {
	if installed "$1"; then return; fi
	need micromamba && locked conda fetch_packages "$@"
}

fetch_packages() {
	if installed "$1"; then return; fi
	say "installing ${1##*/}"
	rm -rf "$1"
	quietly micromamba create -q -y -p "$1" --override-channels -c conda-forge "${@:2}"
	touch "$1/.installed"
}

# quietly COMMAND... shows COMMAND's output only if it fails, and then exits.
quietly() {
	local output
	output=$("$@" 2>&1) || die "$1 failed:"$'\n'"$(tail -n 15 <<<"$output")"
}

# A test server lives for minutes on few cores: start fast and stay small.
java_flags=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xshare:auto -Xms64m -Djava.net.preferIPv4Stack=true)
