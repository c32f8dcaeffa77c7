// Each task takes memory in one piece, and the kernel refuses more than the task asked for.

process ALIGN {
    tag "${megabytes}"
    memory '2 GB'

    input:
    val megabytes

    script:
    """
    ulimit -d ${task.memory.toKilo()}
    dd if=/dev/zero of=/dev/null bs=${megabytes}M count=1
    """
}

process SORT {
    tag "${meta.id}"
    memory '2 GB'

    input:
    tuple val(meta), path(reads), val(megabytes)
    path index

    script:
    alias = reads // without `def`, it joins the inputs in the task's context
    """
    ulimit -d ${task.memory.toKilo()}
    dd if=/dev/zero of=/dev/null bs=${megabytes}M count=1
    """
}

workflow {
    ALIGN(channel.of(90, 120))
    SORT(
        channel.of(
            [[id: 'pair'], [file('a.fq'), file('b.fq')], 50],
            [[id: 'greedy'], file('a.fq'), 100],
            [[id: 'absent'], file('NO_FILE'), 1],
        ),
        file('index'),
    )
}
