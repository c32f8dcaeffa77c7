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

workflow OUTHAUL {
    take:
    outputs     // a channel of [file or directory, target URL]
    batch_size  // outputs in one task

    main:
    rows = outputs.map { source, target -> [source: source.toUriString(), target: target.toString()] }
    OUTHAUL_BATCH(rows.collate(batch_size))

    emit:
    OUTHAUL_BATCH.out
}
