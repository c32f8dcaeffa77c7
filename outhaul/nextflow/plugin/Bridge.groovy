package nextflow.outhaul

import groovy.json.JsonOutput
import groovy.json.JsonSlurper
import groovy.transform.CompileStatic
import groovy.util.logging.Slf4j
import java.util.concurrent.ConcurrentSkipListMap
import java.util.concurrent.CountDownLatch
import java.util.concurrent.TimeUnit

/** The outhaul process of a run, and the lines that it has not answered. bridge.py has the protocol. */
@Slf4j
@CompileStatic
class Bridge {

    private static final int PROTOCOL = 1
    private static final int MOST_DEATHS = 3
    private static final long SILENT_WAIT_MS = 1000
    private static final long STOP_WITHIN_MS = 10_000
    private static final int SEND_WITHIN_MS = 20

    volatile boolean signalled
    volatile String summary

    private final List<String> command
    private final Map hello
    private final Closure failRun
    private final Map<Long, Tuple2<String, Closure>> unanswered = new ConcurrentSkipListMap<>()
    private final StringBuilder unsent = new StringBuilder()
    private final Timer sender = new Timer('outhaul-lines', true)
    private final CountDownLatch ready = new CountDownLatch(1)
    private final CountDownLatch ended = new CountDownLatch(1)
    private volatile Process process
    private volatile String run
    private volatile String end
    private volatile String startError
    private volatile int deaths  // since the last answer
    private long lastNumber

    Bridge(List<String> command, Map hello, Closure failRun) {
        this.command = command
        this.hello = hello
        this.failRun = failRun
    }

    synchronized void start() {
        try {
            process = new ProcessBuilder(command).start()
        } catch (IOException e) {
            conclude("cannot start: $e.message; install it where Nextflow runs, and put it on PATH")
            return
        }
        Process started = process
        unsent.length = 0
        Thread.startDaemon('outhaul-answers') { listen(started) }
        write(JsonOutput.toJson(hello + [type: 'hello', protocol: PROTOCOL, run: run]))
        unanswered.values().each { write(it.v1) }
        if (end) {
            sendEnd(end)
        }
    }

    void awaitReady() {
        await(ready, Long.MAX_VALUE)
        if (startError) {
            failRun.call(startError)
        }
    }

    /** False if outhaul takes no more. */
    synchronized boolean send(String type, Map fields, Closure onAnswer = null) {
        if (end || !ended.count) {
            return false
        }
        String line = JsonOutput.toJson(fields + [type: type, id: ++lastNumber])
        unanswered[lastNumber] = new Tuple2<String, Closure>(line, onAnswer)
        write(line)
        return true
    }

    /** Waits until outhaul has ended. False if it had to be stopped at the deadline. */
    boolean finish(String how, long deadline) {
        sendEnd(signalled ? 'stop' : how)
        if (!await(ended, Math.min(deadline, System.currentTimeMillis() + SILENT_WAIT_MS)) && !signalled) {
            log.info("outhaul: waiting for publishing (${unanswered.values().count { it.v2 }} outputs)")
            await(ended, deadline)
        }
        boolean isInTime = signalled || !ended.count
        if (ended.count) {
            sendEnd('stop')
        }
        if (!ended.await(STOP_WITHIN_MS, TimeUnit.MILLISECONDS)) {
            process.destroyForcibly()
        }
        return isInTime
    }

    protected void listen(Process started) {
        String lastWords = ''
        Thread errors = Thread.startDaemon('outhaul-errors') {
            started.errorStream.eachLine('UTF-8') { String line -> log.debug(lastWords = line) }
        }
        try {
            def json = new JsonSlurper()
            started.inputStream.eachLine('UTF-8') { String line -> hear(json.parseText(line) as Map) }
        } catch (Exception e) {  // a line cut short by its death, or something that is not outhaul
            log.debug('outhaul cannot be understood', e)
            started.destroyForcibly()
        }
        if (ended.count) {
            int code = started.waitFor()
            errors.join(1000)
            died("exit code $code${lastWords ? ', ' + lastWords : ''}")
        }
    }

    /** A task's outputs cross together, so that outhaul wakes once for them, and lists their folder once. */
    protected void write(String line) {
        if (!unsent.length()) {
            sender.runAfter(SEND_WITHIN_MS) { flush() }
        }
        unsent.append(line).append('\n')
    }

    protected synchronized void flush() {
        try {
            process.outputStream.write(unsent.toString().getBytes('UTF-8'))
            process.outputStream.flush()
        } catch (IOException e) {
            log.trace('outhaul has died, and its successor will get the lines', e)
        }
        unsent.length = 0
    }

    protected void hear(Map message) {
        if (message.protocol != PROTOCOL) {
            conclude('the plugin is of another release; run `outhaul nextflow install`, and name its version')
        } else if (message.type == 'ready') {
            run = message.run
            ready.countDown()
        } else if (message.type == 'warn') {
            log.warn("outhaul: $message.text")
        } else if (message.type == 'ended') {
            summary = message.summary
            conclude(message.error as String)
        } else {
            Tuple2<String, Closure> asked = unanswered.remove(message.id as Long)
            if (asked) {
                deaths = 0
                asked.v2?.call(message)
            }
        }
    }

    /** A signal interrupts no thread of Nextflow's, so this looks for one. */
    private boolean await(CountDownLatch latch, long deadline) {
        while (!signalled && System.currentTimeMillis() < deadline) {
            if (latch.await(100, TimeUnit.MILLISECONDS)) {
                return true
            }
        }
        return false
    }

    private synchronized void sendEnd(String how) {
        end = how
        if (ended.count) {
            write(JsonOutput.toJson([type: 'end', how: how]))
        }
    }

    private void died(String how) {
        if (signalled || end == 'stop') {
            conclude(null)
        } else if (!run) {
            conclude("cannot start ($how); check that `outhaul --version` works where Nextflow runs")
        } else if (++deaths < MOST_DEATHS) {
            log.warn("outhaul: its process died ($how), and is started again")
            start()
        } else {
            conclude("its process keeps dying ($how); look at the memory and the log, then run with -resume")
        }
    }

    private void conclude(String error) {
        if (error && run) {
            failRun.call("outhaul: $error".toString())
        } else if (error) {
            startError = "outhaul: $error"  // Nextflow cannot be aborted before it has begun
        }
        ended.countDown()
        ready.countDown()
    }

}
