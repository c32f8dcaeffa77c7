// Wrote the files beside it. SORT (lung) is retried, and SORT (skin) fails twice and is ignored.

process MAKE {
    tag "$sample"
    memory '64 MB'
    time '1h'

    input:
    tuple val(sample), val(lines)

    output:
    tuple val(sample), path('reads.txt')

    script:
    "seq $lines >reads.txt"
}

process SORT {
    tag "$sample"
    memory { 128.MB * task.attempt }
    errorStrategy { task.attempt < 2 ? 'retry' : 'ignore' }

    input:
    tuple val(sample), path(reads)

    output:
    path 'sorted.txt'

    script:
    def exit = sample == 'skin' || (sample == 'lung' && task.attempt == 1) ? 137 : 0
    "sort $reads >sorted.txt; sleep ${sample == 'liver' ? 61 : 1}; exit $exit"
}

workflow {
    channel.of(['liver', 400000], ['lung', 9000], ['skin', 20]) | MAKE | SORT
}
