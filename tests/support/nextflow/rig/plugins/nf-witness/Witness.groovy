package rig

import groovy.json.JsonOutput
import java.nio.file.Files
import java.nio.file.Path
import java.util.concurrent.Executors
import nextflow.Session
import nextflow.extension.FilesEx
import nextflow.processor.TaskHandler
import nextflow.trace.TraceObserver
import nextflow.trace.TraceObserverFactory
import nextflow.trace.TraceRecord

/** Another plugin of the pipeline's, which writes what it hears to heard.jsonl in the launch folder. */
class Witness implements TraceObserverFactory, TraceObserver {

    private Session session

    @Override
    Collection<TraceObserver> create(Session session) {
        this.session = session
        if (System.getenv('WITNESS_CHANGES') == 'the pool') {  // as a later Nextflow might keep it elsewhere
            def pool = Executors.unconfigurableExecutorService(session.publishDirExecutorService())
            session.publishPoolManager.executorService = pool
        }
        return [this]
    }

    @Override
    void onFlowBegin() {
        if (System.getenv('WITNESS_CHANGES') == 'the work') {  // as a later Nextflow might hand over a copy
            2.times { session.publishDirExecutorService().submit(new Thread({ note(event: 'work') })) }
        }
    }

    /** As a cloud executor would, in the releases that have these. */
    @Override
    void onProcessComplete(TaskHandler handler, TraceRecord trace) {
        if (trace?.respondsTo('setGpuMetrics')) {
            trace.numSpotInterruptions = 2
            trace.gpuMetrics = [name: 'A10G', pct: 71]
        }
    }

    @Override
    void onFilePublish(Path target, Path source) {
        note(event: 'file', target: FilesEx.toUriString(target), exists: Files.exists(target))
    }

    @Override
    void onFlowComplete() {
        note(event: 'complete')
    }

    protected synchronized void note(Map event) {
        new File('heard.jsonl') << JsonOutput.toJson(event) + '\n'
    }

}
