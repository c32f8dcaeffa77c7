// Run once for each release, to show that it works and to learn which classes a run loads.
process WRITE {
    publishDir 'results', mode: 'copy', saveAs: { name -> "${sample}/${name}" }

    input:
    val sample

    output:
    tuple val(sample), path('*.txt')

    script:
    """
    echo ${sample} > ${sample}.txt
    """
}

workflow {
    WRITE(channel.of('a', 'b')).map { _sample, file -> file }.collect().view()
}
