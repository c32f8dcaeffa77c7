#!/usr/bin/env bash
# Starts the jars in ../lib as the `nextflow` command does. releases.py installs it as bin/nextflow.
set -e
self=$(realpath "$0")
release=${self%/bin/*}

export NXF_HOME=${NXF_HOME:-$HOME/.nextflow}
export NXF_CLI="$0 $*"
mkdir -p "$NXF_HOME"

# The JVM resolves no name but this machine's, so a stray request fails before it leaves.
hosts=$release/hosts-$HOSTNAME
if [[ ! -e $hosts ]]; then
    echo "127.0.0.1 localhost $HOSTNAME" >"$hosts.$$"
    mv "$hosts.$$" "$hosts"
fi

options=(-Dfile.encoding=UTF-8 -Djava.awt.headless=true "-Djdk.net.hosts.file=$hosts")
for package in java.{io,lang,net,nio,nio.file.spi,util,util.concurrent.{atomic,locks},util.regex} \
    jdk.internal.{misc,vm} sun.net.www.protocol.{file,ftp,http,https} sun.nio.{ch,fs}; do
    options+=("--add-opens=java.base/$package=ALL-UNNAMED")
done

# A test's run is mostly the JVM's start, and is over before the optimising compiler would pay.
options+=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms256m -XX:-UsePerfData -Xlog:disable)
if [[ -e $release/classes.jsa ]]; then
    options+=("-XX:SharedArchiveFile=$release/classes.jsa")
fi

read -ra asked <<<"${NXF_OPTS:-} ${NXF_JVM_ARGS:-}"
exec "$(readlink "$release/java")" "${options[@]}" "${asked[@]}" \
    -cp "$release/lib/*${NXF_CLASSPATH:+:$NXF_CLASSPATH}" nextflow.cli.Launcher "$@"
