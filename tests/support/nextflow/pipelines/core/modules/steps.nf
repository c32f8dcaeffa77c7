process INDEX {
    input:
    path fasta

    output:
    path 'index'

    script:
    """
    mkdir -p index/deep/er index/hollow
    echo ${params.edition} > index/deep/er/part.bin
    echo ${params.edition} > index/of-edition-${params.edition}
    touch index/.hidden
    ln -s \$PWD/${fasta} index/genome.fa
    """
}

process ALIGN {
    tag "${meta.id}"

    input:
    tuple val(meta), path(fq, stageAs: 'reads.fq')
    path index

    output:
    tuple val(meta), path('*.bam'), emit: bam
    path 'logs/*.log'
    path '*.unmapped', optional: true
    path 'versions.yml'

    script:
    """
    mkdir logs
    cat reads.fq ${index}/deep/er/part.bin | tee "${meta.id}.bam" > 'logs/a+b %20=&#.log'
    echo 'align: 1' > versions.yml
    """
}

process QC {
    tag "${meta.id}"

    input:
    tuple val(meta), path(data, stageAs: 'data')

    output:
    tuple val(meta), path('*_qc'), emit: folder
    path 'plots'
    path 'tmp'
    path 'versions.yml'

    script:
    """
    mkdir "${meta.id}_qc" plots tmp
    cat data > "${meta.id}_qc/report.html"
    echo axes > plots/legend.txt
    echo 'qc: 1' > versions.yml
    """
}

process SUMMARY {
    input:
    path folders, stageAs: 'in/*'

    output:
    path 'summary.{html,json}'
    path 'moved.txt'

    script:
    """
    cat in/*/report.html | tee summary.html summary.json > moved.txt
    """
}
