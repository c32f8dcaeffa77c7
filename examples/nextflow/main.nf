// An ordinary pipeline, which knows nothing of outhaul:
//
//     outhaul nextflow run main.nf
//     outhaul why results/counts/liver.counts

params.outdir = 'results'

process TRIM {
    tag "${sample}"

    input:
    tuple val(sample), path(reads)

    output:
    tuple val(sample), path("${sample}.trimmed")

    script:
    """
    cut -c 3- ${reads} > ${sample}.trimmed
    """
}

process COUNT {
    tag "${sample}"
    publishDir "${params.outdir}/counts", mode: 'copy'

    input:
    tuple val(sample), path(trimmed)

    output:
    path "${sample}.counts"

    script:
    """
    sort ${trimmed} | uniq -c > ${sample}.counts
    """
}

workflow {
    COUNT(TRIM(channel.fromPath("${projectDir}/reads/*.txt").map { reads -> [reads.baseName, reads] }))
}
