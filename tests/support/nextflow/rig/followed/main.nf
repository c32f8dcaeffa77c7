// Every way of declaring and staging files that a follower has to read back from a task's folder.

process INDEX {
    stageInMode 'copy'

    input:
    path reference

    output:
    path 'index'

    script:
    """
    mkdir -p index/deep index/empty
    cat ${reference} > index/deep/table
    echo hidden > index/.version
    """
}

process ALIGN {
    tag "${meta.id}"
    publishDir 'by-directive', mode: 'copy'

    input:
    tuple val(meta), path(reads)
    path index, stageAs: 'given/index'

    output:
    tuple val(meta), path('*.bam'), emit: bam
    path "${meta.id}.bai"
    path '*.log', optional: true

    script:
    """
    echo '#TRACE reads=42'
    cat ${reads} ${index}/deep/table > "${meta.id}.bam"
    echo index > "${meta.id}.bai"
    touch undeclared.txt .hidden.bam
    """
}

process FASTQC {
    tag "${meta.id}"
    stageInMode 'rellink'
    errorStrategy 'retry'

    input:
    tuple val(meta), path(bam)

    output:
    path '*'

    script:
    """
    echo attempt ${task.attempt} > "${meta.id}.html"
    test ${task.attempt} = 2 -o "${meta.id}" != s1
    """
}

process MULTIQC {
    scratch true

    input:
    path reports, stageAs: 'in/?/*'

    output:
    path 'report.{html,json}'
    path 'plots/**'
    path 'data/*.tsv'
    path 'table[1].txt', glob: false

    script:
    """
    cat in/*/* | sort > report.html
    mkdir -p plots/png data
    for name in plots/png/a.png plots/b.svg data/a.tsv data/left.out 'table[1].txt'; do echo \$name > \$name; done
    """
}

process FETCH {
    storeDir "${launchDir}/the store"

    output:
    path '*.db'

    script:
    'echo genes > genes.db'
}

process ANNOTATE {
    input:
    path reference
    path reads

    output:
    path reference
    path 'reads/*.txt'
    path '.command.out'

    script:
    'echo said'
}

process BROKEN {
    errorStrategy 'ignore'

    output:
    path 'half.txt'

    script:
    'echo half > half.txt; exit 3'
}

// It ends only after the test has seen a file published: publishing must not wait for the run's end.
process LAST {
    input:
    path report

    output:
    path '*.html'
    stdout

    script:
    """
    for _ in \$(seq 600); do test -e ../../../go && break; sleep 0.1; done
    cp ../../../go last.html
    """
}

workflow RNA {
    reads = channel.fromPath('reads/*.fq').map { file -> [[id: file.baseName], file] }
    ALIGN(reads, INDEX(file('ref.fa')))
    MULTIQC(FASTQC(ALIGN.out.bam).collect(sort: true))
    LAST(MULTIQC.out[0])
}

workflow {
    RNA()
    FETCH()
    ANNOTATE(file('ref.fa'), file('extra/reads'))
    BROKEN()
}
