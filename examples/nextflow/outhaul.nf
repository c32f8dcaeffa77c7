// Publishes outputs in batches, each an ordinary task on the pipeline's own executor.

process OUTHAUL_BATCH {
    tag "${rows.size()} outputs"
    cache false  // outhaul looks at the targets, and skips those that are already right
    cpus 1
    memory '1 GB'

    input:
    val rows  // values, not paths, so that nothing is staged

    output:
    path 'receipt.csv'

    script:
    // JSON is one line whatever the names hold, and the shell expands nothing in a quoted here-document.
    def manifest = groovy.json.JsonOutput.toJson(rows)
    def args = task.ext.args ?: ''
    """
    cat > manifest.json <<'END_OF_MANIFEST'
    ${manifest}
    END_OF_MANIFEST
    outhaul publish --manifest manifest.json ${args}
    outhaul receipt --format csv > receipt.csv
    """
}

// A target as any task can use it. A path on S3 prints without its scheme, and a task has a folder of its own.
def absolute(target) {
    def text = target instanceof Path ? target.toUriString() : target.toString()
    return text.startsWith('/') || text.contains('://') ? text : "${workflow.launchDir}/${text}".toString()
}

workflow OUTHAUL {
    take:
    outputs     // a channel of [file, directory or list of them, target]
    batch_size  // outputs in one task

    main:
    rows = outputs.flatMap { sources, target ->
        // An output declared with a glob is one path or a list, by how many files matched.
        def paths = sources instanceof Collection ? sources : [sources]
        paths.collect { source -> [source: source.toUriString(), target: absolute(target)] }
    }
    OUTHAUL_BATCH(rows.collate(batch_size))

    emit:
    OUTHAUL_BATCH.out
}
