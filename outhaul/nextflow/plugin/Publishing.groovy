package nextflow.outhaul

import groovy.transform.CompileStatic
import groovy.util.logging.Slf4j
import java.nio.file.Path
import java.time.Instant
import java.time.temporal.ChronoUnit
import java.util.concurrent.AbstractExecutorService
import java.util.concurrent.CompletableFuture
import java.util.concurrent.ExecutorService
import java.util.concurrent.Future
import java.util.concurrent.TimeUnit
import java.util.concurrent.atomic.AtomicBoolean
import java.util.concurrent.atomic.AtomicInteger
import nextflow.Session
import nextflow.exception.AbortOperationException
import nextflow.processor.TaskHandler
import nextflow.trace.TraceObserver
import nextflow.trace.TraceRecord

/** Stands in for Nextflow's publishing thread pool, and tells outhaul of each copy and each task. */
@Slf4j
class Publishing extends AbstractExecutorService implements TraceObserver {

    private static final int ERRORS_SHOWN = 10
    private static final ThreadLocal<Boolean> IS_ANNOUNCING = new ThreadLocal<>()

    private final Seam seam
    private final Session session
    private final Bridge bridge
    private final AtomicBoolean hasEnded = new AtomicBoolean()
    private final AtomicBoolean hasWarned = new AtomicBoolean()
    private final AtomicInteger errors = new AtomicInteger()
    private ExecutorService nextflowsPool

    Publishing(Seam seam) {
        this.seam = seam
        session = seam.session
        def hello = [
            session: session.uniqueId.toString(),
            name: session.runName,
            pid: ProcessHandle.current().pid(),
            began: Instant.now().truncatedTo(ChronoUnit.SECONDS).toString() - 'Z',
            flags: OuthaulPlugin.LAUNCH.flags,
            config: seam.config,
        ]
        def command = (OuthaulPlugin.LAUNCH.command ?: ['outhaul']) + ['nextflow', 'bridge']
        bridge = new Bridge(command, hello, this.&failRun)
    }

    void start() {
        nextflowsPool = seam.replacePool(this)
        bridge.start()
    }

    @Override
    void onFlowCreate(Session created) {
        seam.onSignal { bridge.signalled = true }
    }

    /** outhaul has been starting while the script was compiled. No task has begun yet. */
    @Override
    void onFlowBegin() {
        bridge.awaitReady()
    }

    @Override
    boolean enableMetrics() {
        return seam.canMeasureTasks()
    }

    @Override
    void onProcessComplete(TaskHandler handler, TraceRecord trace) {
        if (trace) {
            bridge.send('task', seam.taskOf(handler, trace))
        }
    }

    @Override
    void onProcessCached(TaskHandler handler, TraceRecord trace) {
        onProcessComplete(handler, trace)
    }

    /** Links, index files and the like, which pruning must spare. */
    @Override
    void onFilePublish(Path target, Path source) {
        if (!IS_ANNOUNCING.get()) {
            bridge.send('published', Seam.plain(target: target, source: source))
        }
    }

    @Override
    @CompileStatic
    Future<?> submit(Runnable work) {
        Seam.Copy copy = seam.copyIn(work)
        if (!copy && !hasWarned.getAndSet(true)) {
            log.warn(Seam.HAS_MOVED)
        }
        def onAnswer = { Map answer -> execute { hear(answer, copy, work) } }
        boolean isTaken = copy && bridge.send('copy', copy.description, onAnswer)
        return isTaken ? CompletableFuture.completedFuture(null) : nextflowsPool.submit(work)
    }

    @Override
    @CompileStatic
    void execute(Runnable work) {
        nextflowsPool.execute(work)
    }

    /** The whole wait is here, so that `onComplete` and `cleanup` come after it. */
    @Override
    void shutdown() {
        if (hasEnded.getAndSet(true)) {
            return
        }
        long deadline = System.currentTimeMillis() + seam.longestWaitMs
        String how = session.aborted || session.cancelled ? 'failed' : 'succeeded'
        boolean isInTime = bridge.finish(how, deadline)
        nextflowsPool.shutdown()
        while (isInTime && !bridge.signalled && !nextflowsPool.awaitTermination(100, TimeUnit.MILLISECONDS)) {
            isInTime = System.currentTimeMillis() < deadline
        }
        nextflowsPool.shutdownNow()
        if (!isInTime) {
            def message = 'outhaul: publishing was stopped at threadPool.PublishDir.maxAwait; raise it'
            seam.config.workflow?.output?.ignoreErrors ? log.warn(message) : failRun(message)
        }
        bridge.summary?.with { log.info("outhaul: $it") }
    }

    /** Nextflow would drop the waiting copies. They go on, and are waited for when the plugin stops. */
    @Override
    List<Runnable> shutdownNow() {
        return []
    }

    @Override
    boolean isShutdown() {
        return hasEnded.get()
    }

    @Override
    boolean isTerminated() {
        return hasEnded.get()
    }

    @Override
    boolean awaitTermination(long timeout, TimeUnit unit) {
        return true
    }

    @CompileStatic
    protected void hear(Map answer, Seam.Copy copy, Runnable nextflowsCopy) {
        if (answer.type == 'left') {
            nextflowsCopy.run()
        } else if (answer.type == 'failed') {
            String ends = "$copy.description.source; to: $copy.description.target"
            String message = "Failed to publish file: $ends -- outhaul: $answer.error"
            copy.mustSucceed() ? failRun(message) : log.warn(message)
        } else {
            IS_ANNOUNCING.set(true)
            try {
                copy.announce()
            } finally {
                IS_ANNOUNCING.remove()
            }
        }
    }

    protected void failRun(String message) {
        errors.incrementAndGet() > ERRORS_SHOWN ? log.debug(message) : log.error(message)
        session.abort(new AbortOperationException(message))
    }

}
